import { certificatesOf, type Observed } from '../../admin/status.js';
import { shortId } from '../../base/short-id.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import { message, stringMap } from '../../kube/document/fields.js';
import { KubeletReplay } from '../kubelet-replay.js';
import { type BootPod, readBootPod } from './boot-pod.js';
import { type Finding, finding, type Verdict, verdictFrom } from './findings.js';
import type { KubeletPresence } from './kubelet-presence.js';
import { PodCheck } from './need-check.js';

const EXPIRY_WARNING_MS = 30 * 24 * 3_600_000;
const DISK_TIMEOUT_MS = 5000;
const RECENT_MS = 1000;
const POLLER_TIMEOUT_MS = 500;
// Rehearsing reads every pod and what it mounts, so a result is kept until the cache changes, or for this long.
const REUSE_MS = 10 * 60_000;
// Of the other resources, such as Services, only that they are held matters.
const READ_RESOURCES = /^(?:pods|nodes|secrets|configmaps|runtimeclasses|persistentvolume(?:claim)?s)$/;
const SERVICES = ['/api/v1/services', 'spec.clusterIP!=None'] as const;
const SERVICE = { spec: message(2, { selector: stringMap(2) }) };
const USUAL_DNS_SELECTOR = new Map([['k8s-app', 'kube-dns']]);
// That of deploy/coredns.yaml.
const EDGE_DNS_SELECTOR = new Map([['app.kubernetes.io/name', 'edge-dns']]);

interface Rehearsed {
  readonly findings: readonly Finding[];
  readonly pods: number;
}

/** Works out whether the node would come back if it rebooted offline now. It writes nothing and sends nothing. */
export class BootCheck {
  // At most one of each kind runs, however many ask and however long the disk takes.
  readonly #running = new Map<boolean, Promise<Verdict>>();
  #kept: (Rehearsed & { readonly basis: string; readonly atMs: number }) | undefined;
  #viewChanges = 0;
  #recent: { readonly atMs: number; readonly verdict: Verdict } | undefined;

  constructor(
    private readonly hub: Observed,
    private readonly presence: KubeletPresence,
  ) {
    hub.cache.views.on('change', ({ key }, event) => {
      const idle = event.type === 'advanced' && !(event.changes.length > 0 && READ_RESOURCES.test(key.scope.resource));
      if (!idle) this.#viewChanges++;
    });
  }

  /**
   * Never rejects.
   * @param thorough Read it all from the disk now, even every Service, which is too much to do often.
   */
  async verdict(thorough = false): Promise<Verdict> {
    const { store, withheld } = this.hub.cache;
    const unusable = store.problem ?? (withheld ? "it may be another cluster's" : undefined);
    if (unusable) return this.#stopped(finding('CacheUnavailable', `the cache cannot be used: ${unusable}`));
    const running =
      this.#running.get(thorough) ??
      this.#judge(thorough)
        // Not the message, which for a parse error may quote a Secret.
        .catch((error: Error) =>
          this.#stopped(finding('CheckFailed', `a cached object cannot be read (${error.name})`)),
        )
        .finally(() => this.#running.delete(thorough));
    this.#running.set(thorough, running);
    const verdict = await within(DISK_TIMEOUT_MS, running);
    return verdict === TIMED_OUT ? this.#stopped(finding('CheckFailed', 'the disk is too slow to check')) : verdict;
  }

  /** For the admin port, whose callers must neither keep the disk busy nor wait for it. */
  async recent(): Promise<Verdict> {
    if (!this.#recent || performance.now() - this.#recent.atMs > RECENT_MS) {
      const renewal = this.verdict().then((verdict) => {
        this.#recent = { atMs: performance.now(), verdict };
      });
      await within(POLLER_TIMEOUT_MS, renewal);
    }
    return this.#recent?.verdict ?? this.#stopped(finding('CheckFailed', 'the first check is under way'));
  }

  #stopped(cause: Finding): Verdict {
    return verdictFrom([cause, ...this.#surroundings()], 0);
  }

  async #judge(thorough: boolean): Promise<Verdict> {
    const { cache } = this.hub;
    const { identity, name } = cache.node;
    if (!identity) return this.#stopped(finding('NoCredential'));
    if (!name) return this.#stopped(finding('CheckFailed', "the node's name is not known; set --node-name"));
    const surroundings = this.#surroundings();
    const { accept } = this.presence;
    const entries = cache.entries.all
      .filter((entry) => entry.identity === identity)
      .map(({ id, sum, version }) => [id, sum, version]);
    const basis = shortId(identity, name, accept, cache.guard.intact, this.#viewChanges, entries);
    let kept = this.#kept;
    if (thorough || kept?.basis !== basis || performance.now() - kept.atMs > REUSE_MS) {
      kept = {
        ...(await rehearse(new KubeletReplay(cache, identity, accept), name, thorough)),
        basis,
        atMs: performance.now(),
      };
      this.#kept = kept;
    }
    return verdictFrom([...surroundings, ...kept.findings], kept.pods);
  }

  /** What does not depend on the cache. */
  #surroundings(): Finding[] {
    const findings: Finding[] = [];
    const presence = this.presence.look();
    if (presence !== 'watching')
      findings.push(finding(presence === 'absent' ? 'KubeletNotUsingHub' : 'KubeletNotSeen'));
    for (const { name, expiresAtMs } of certificatesOf(this.hub)) {
      const leftMs = expiresAtMs - Date.now();
      if (leftMs > EXPIRY_WARNING_MS) continue;
      const [reason, verb] =
        leftMs > 0 ? (['CertificateExpiring', 'expires'] as const) : (['CertificateExpired', 'expired'] as const);
      findings.push(finding(reason, `the ${name} certificate ${verb} at ${new Date(expiresAtMs).toISOString()}`));
    }
    // Both are in memory now, and may not be on the disk for the next start.
    for (const problem of [this.hub.credentials.problem, this.hub.certificate()?.problem]) {
      if (problem) findings.push(finding('CheckFailed', problem));
    }
    return findings;
  }
}

async function rehearse(kubelet: KubeletReplay, name: string, thorough: boolean): Promise<Rehearsed> {
  const findings: Finding[] = [];
  // With an empty node list kubelet refuses every pod that has a node selector.
  if (typeof (await kubelet.listOne({}, '/api/v1/nodes', name)) === 'string') findings.push(finding('NodeNotCached'));
  const services = thorough ? await kubelet.list(...SERVICES, () => {}) : kubelet.holds(...SERVICES);
  if (!services) findings.push(finding('ServicesNotCached'));
  const pods: BootPod[] = [];
  const listed = await kubelet.list('/api/v1/pods', `spec.nodeName=${name}`, (encoding, item) => {
    const pod = readBootPod(encoding, item);
    if (!pod.finished && !pod.terminating) pods.push(pod);
  });
  if (!listed) return { findings: [...findings, finding('PodsNotCached')], pods: 0 };

  const check = new PodCheck(kubelet);
  for (const pod of pods) findings.push(...(await check.findings(pod)));
  if (!(await hasLocalDns(kubelet, pods))) findings.push(finding('NoLocalDns'));
  return { findings, pods: pods.length };
}

/** A node may not list endpoints, so this goes by the Service's selector. */
async function hasLocalDns(kubelet: KubeletReplay, pods: readonly BootPod[]): Promise<boolean> {
  const service = await kubelet.get(SERVICE, '/api/v1/namespaces/kube-system/services', 'kube-dns');
  const own = typeof service === 'string' ? undefined : service.get('spec').get('selector');
  const selectors = [own?.size ? own : USUAL_DNS_SELECTOR, EDGE_DNS_SELECTOR];
  return pods.some(
    ({ namespace, labels }) =>
      namespace === 'kube-system' &&
      selectors.some((selector) => [...selector].every(([key, value]) => labels.get(key) === value)),
  );
}
