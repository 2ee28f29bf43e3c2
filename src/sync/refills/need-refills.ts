import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import type { Availability } from '../../cache/availability.js';
import type { NodeIdentity } from '../../cache/owner.js';
import type { ReplyRecorder } from '../../cache/record/reply-recorder.js';
import { collect, MAX_ITEM_BYTES } from '../../kube/limits.js';
import type { Pod } from '../../kube/pod.js';
import { parseRequest } from '../../kube/request.js';
import { isBefore, type ServerVersion } from '../../kube/server-version.js';
import { readTokenRequest } from '../../kube/token-request.js';
import type { BootNeeds } from '../../node/boot-needs.js';
import { type KubeletReplay, pathOf, tokenRequestOf } from '../../node/kubelet-replay.js';
import { ANY, type Need, versionsOf } from '../../node/need.js';
import { needsFollowing, needsOfNode, needsOfPod } from '../../node/needs.js';
import type { NodePods } from '../../node/node-pods.js';
import { failureOf } from '../../upstream/api-error.js';
import { inflated } from '../../upstream/body.js';
import { AS_NODE, type Upstream } from '../../upstream/upstream.js';

const CHECK_MS = 1000;
const REQUEST_TIMEOUT_MS = 30_000;
const FIRST_RETRY_MS = 5000;
const LONGEST_RETRY_MS = 10 * 60_000;
const MAX_REFUSALS = 1000;
const REFUSAL_MS = 3_600_000;

const refusalKey = (need: Need): string => pathOf(need.rule.resource, need);

export interface NeedRefillOptions {
  readonly upstream: Upstream;
  readonly availability: Availability;
  readonly node: NodeIdentity;
  readonly pods: NodePods;
  readonly needs: BootNeeds;
  readonly replies: ReplyRecorder;
  readonly log: Logger;
  serverVersion(): ServerVersion | undefined;
  replayAs(identity: string): KubeletReplay;
  /** Is told each new token, since its pod will first use it with no link. */
  issued(token: string): Promise<unknown>;
}

/**
 * Fetches the tokens, single objects and discovery that running pods need and the cache lacks. kubelet asks for these once, or
 * seldom, so after a purge or a spell with a full disk no such pod could start offline. Each request is one that
 * kubelet makes, so no right is gained. Lists are left to `ViewRefills`, because kubelet keeps watching them.
 */
export class NeedRefills {
  // By pod uid, and only for pods that are still here.
  readonly #failed = new Map<string, { backoff: Backoff; retryAtMs: number }>();
  // What a boot can do without, and the API server would not give. It is not asked for again for a while.
  readonly #refused = new LRUCache<string, true>({ max: MAX_REFUSALS, ttl: REFUSAL_MS, ttlAutopurge: true });
  // The uids of the pods that have changed, or have failed, since they were last found whole.
  readonly #due = new Set<string>();
  #checked = '';
  #nodeIsWhole = false;

  constructor(private readonly options: NeedRefillOptions) {
    options.pods.on('change', (_, pod) => pod && this.#due.add(pod.uid));
    options.pods.on('deleted', ({ uid }) => {
      this.#failed.delete(uid);
      this.#due.delete(uid);
    });
  }

  start(): void {
    const timer = setTimeout(() => this.#check().then(() => timer.refresh()), CHECK_MS).unref();
  }

  async #check(): Promise<void> {
    const { upstream, availability, node, pods, needs } = this.options;
    // When one of these changes, a pod that was whole may be so no longer.
    const basis = `${node.identity} ${needs.losses} ${this.options.serverVersion()?.minor} ${this.#refused.size}`;
    if (basis !== this.#checked) {
      for (const { uid } of pods.all) this.#due.add(uid);
      this.#nodeIsWhole = false;
    }
    this.#checked = basis;
    for (const uid of [...this.#due]) {
      if (!node.identity || !upstream.confirmed || !availability.recording) return;
      if (performance.now() < (this.#failed.get(uid)?.retryAtMs ?? 0)) continue;
      this.#due.delete(uid);
      const pod = pods.withUid(uid);
      // A pod gets its address after its volumes, and until then kubelet is about to ask for itself.
      if (pod && pod.address.ips.length > 0 && !pod.finished) await this.#refillPod(pod, node.identity);
      if (this.#failed.has(uid)) this.#due.add(uid);
    }
  }

  async #refillPod(pod: Pod, identity: string): Promise<void> {
    const { node, pods, log, replayAs } = this.options;
    const kubelet = replayAs(identity);
    // The node's own are fetched with a pod's, because kubelet has made its CSINode by the time that a pod runs.
    const waiting = [...needsOfPod(pod), ...(node.name && !this.#nodeIsWhole ? needsOfNode(node.name) : [])];
    let failed = false;
    for (let need = waiting.shift(); need && pods.has(pod.uid); need = waiting.shift()) {
      try {
        waiting.push(...(await this.#refill(need, identity, kubelet)));
      } catch (error) {
        log.debug({ kind: need.rule.kind, cause: (error as Error).message }, 'could not refill what a pod needs');
        failed = true;
      }
    }
    this.#nodeIsWhole ||= !failed && pods.has(pod.uid);
    const backoff = this.#failed.get(pod.uid)?.backoff ?? new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);
    if (failed && pods.has(pod.uid))
      this.#failed.set(pod.uid, { backoff, retryAtMs: performance.now() + backoff.nextMs() });
    else this.#failed.delete(pod.uid);
  }

  /** Returns the needs that follow from this one. */
  async #refill(need: Need, identity: string, kubelet: KubeletReplay): Promise<Need[]> {
    if (!this.#isFetchable(need, kubelet)) return [];
    let reading = await kubelet.read(need);
    if ('miss' in reading) {
      const refusal = await this.#fetchAnyVersion(need, identity, kubelet);
      if (refusal && need.rule.ifMissing) throw refusal;
      if (refusal) {
        this.#refused.set(refusalKey(need), true);
        return [];
      }
      reading = await kubelet.read(need);
    }
    if ('miss' in reading) throw new Error('the cache did not take it');
    return 'found' in reading ? needsFollowing(need, reading.found) : [];
  }

  #isFetchable(need: Need, kubelet: KubeletReplay): boolean {
    const { verb, ifMissing, since } = need.rule;
    if (verb === 'token') return ifMissing !== undefined && !kubelet.holds(need);
    if (verb === 'list' || need.name === ANY || this.#refused.has(refusalKey(need))) return false;
    const version = this.options.serverVersion();
    return !since || (version !== undefined && !isBefore(version, since));
  }

  async #fetchAnyVersion(need: Need, identity: string, kubelet: KubeletReplay): Promise<Error | undefined> {
    let first: Error | undefined;
    for (const rule of versionsOf(need.rule)) {
      const refusal = await this.#fetch({ ...need, rule }, identity, kubelet);
      if (!refusal) return undefined;
      first ??= refusal;
    }
    return first;
  }

  /** Records the reply as the one to kubelet's own request. A 403 or a 404 is returned, and other failures thrown. */
  async #fetch(need: Need, identity: string, kubelet: KubeletReplay): Promise<Error | undefined> {
    const { upstream, pods, replies, issued, log } = this.options;
    const token = need.rule.verb === 'token' ? tokenRequestOf(need) : undefined;
    const path = pathOf(need.rule.resource, need);
    const request = parseRequest(token ? 'POST' : 'GET', token ? `${path}/token` : path, {});
    const startedMs = performance.now();
    const reply = await upstream.open(AS_NODE, {
      background: true,
      method: request.method,
      url: request.url,
      headers: { accept: 'application/json', 'content-type': token && 'application/json' },
      body: token && tokenRequestBody(need),
      repeatable: true,
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    // To discovery, 404 is an answer like any other: the server lacks that API version.
    const answered = reply.status < 300 || (reply.status === 404 && request.verb === 'discovery');
    if (!answered && (reply.status === 403 || reply.status === 404)) return failureOf(reply);
    if (!answered) throw await failureOf(reply);
    const body = await collect(inflated(reply), MAX_ITEM_BYTES);
    // A token that kubelet has fetched meanwhile is the one that the pod has, so it stays.
    if ((need.pod && !pods.has(need.pod.uid)) || (token && kubelet.holds(need))) return undefined;
    replies.record(
      { identity, request, startedMs, token },
      { status: reply.status, contentType: 'application/json', body },
    );
    if (token) await issued(readTokenRequest('json', body).token);
    log.debug({ kind: need.rule.kind }, 'refilled what a pod needs');
    return undefined;
  }
}

function tokenRequestBody(need: Need): Buffer {
  const { pod, audience = '' } = need;
  const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name: pod?.name, uid: pod?.uid };
  const expirationSeconds = pod?.tokenSeconds[pod.tokenAudiences.indexOf(audience)] || undefined;
  const spec = { audiences: tokenRequestOf(need).audiences, expirationSeconds, boundObjectRef };
  return Buffer.from(JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec }));
}
