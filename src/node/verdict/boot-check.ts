import { TIMED_OUT, within } from '../../base/timeout.js';
import type { Availability } from '../../cache/availability.js';
import type { NodeIdentity } from '../../cache/owner.js';
import { StoreError } from '../../storage/store-error.js';
import type { BootNeeds } from '../boot-needs.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import type { Mending } from '../mending/mending.js';
import type { PodGuard } from '../pod-guard.js';
import { type Finding, finding, type Verdict, verdictFrom } from './findings.js';
import type { KubeletPresence } from './kubelet-presence.js';
import { type ReplayedBoot, replayBoot } from './replay-boot.js';

const EXPIRY_WARNING_MS = 30 * 24 * 3_600_000;
// Longer than a call to the container runtime may take, so that the finding names the runtime if it hangs.
const CHECK_TIMEOUT_MS = 15_000;
const RECORDING_TIMEOUT_MS = 5000;
const RECENT_MS = 1000;
const POLLER_TIMEOUT_MS = 500;
// A replay reads every pod and what it mounts, so a result is kept until the cache changes, or for this long.
const REUSE_MS = 10 * 60_000;

export interface Certificate {
  readonly name: string;
  readonly expiresAtMs: number;
}

export interface BootCheckOptions {
  readonly node: NodeIdentity;
  readonly availability: Availability;
  readonly needs: BootNeeds;
  readonly guard: PodGuard;
  readonly mending: Pick<Mending, 'atBoot'>;
  readonly presence: KubeletPresence;
  replayAs(identity: string, accept: string | undefined): KubeletReplay;
  /** What the machine itself lacks. Nothing announces a change there, so it is checked again after `intervalMs`. */
  checkMachine(boot: ReplayedBoot, kubelet: KubeletReplay): Promise<readonly Finding[]>;
  readonly intervalMs: number;
  /** What would fail of the requests that pods themselves make. It changes without `needs.revision`. */
  podRequests(kubelet: KubeletReplay, pods: ReplayedBoot['pods'], thorough: boolean): Promise<readonly Finding[]>;
  /** Resolves when the lists that clients have been sent are in the cache, if any are still on their way there. */
  recorded(): Promise<unknown> | undefined;
  /** Resolves to whether what the cache holds now has reached the disk. */
  flushed(): Promise<boolean>;
  /** The node's, and the one that kubelet checks. */
  certificates(): readonly Certificate[];
  /** Why a key or certificate that is in memory now may not be on the disk for the next start. */
  keyProblems(): readonly string[];
}

/** Works out whether the node would come back if it rebooted offline now. It needs no link. */
export class BootCheck {
  // At most one of each kind runs, however many ask and however long the disk takes.
  readonly #running = new Map<boolean, Promise<Verdict>>();
  #kept: (ReplayedBoot & { readonly basis: string; readonly atMs: number }) | undefined;
  #machine: { readonly of: ReplayedBoot; readonly atMs: number; readonly findings: readonly Finding[] } | undefined;
  #recent: { readonly atMs: number; readonly verdict: Verdict } | undefined;

  constructor(private readonly options: BootCheckOptions) {}

  /**
   * Never rejects.
   * @param thorough Read it all from the disk now, even every Service, which is too much to do often.
   */
  async verdict(thorough = false): Promise<Verdict> {
    const unusable = this.options.availability.problem;
    if (unusable) return this.#stopped(finding('CacheUnavailable', `the cache cannot be used: ${unusable}`));
    const running =
      this.#running.get(thorough) ??
      this.#check(thorough)
        // The error's message is left out, because for a parse error it may quote a Secret.
        .catch((error: Error) => {
          const cause = error instanceof StoreError ? error.message : error.name;
          return this.#stopped(finding('CheckFailed', `a cached object cannot be read (${cause})`));
        })
        .finally(() => this.#running.delete(thorough));
    this.#running.set(thorough, running);
    const verdict = await within(CHECK_TIMEOUT_MS, running);
    return verdict === TIMED_OUT
      ? this.#stopped(finding('CheckFailed', 'the disk or the processor is too busy to check'))
      : verdict;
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

  /** Those that kubelet would start. Undefined if the pod list cannot be read. */
  async pods(): Promise<ReplayedBoot['pods'] | undefined> {
    return (await this.verdict()).pods > 0 ? this.#kept?.pods : undefined;
  }

  #stopped(cause: Finding): Verdict {
    return verdictFrom([cause, ...this.#surroundings()], 0);
  }

  async #check(thorough: boolean): Promise<Verdict> {
    const { node, needs, guard, presence, replayAs, checkMachine, intervalMs } = this.options;
    const { identity, name } = node;
    if (!identity) return this.#stopped(finding('NoCredential'));
    if (!name) return this.#stopped(finding('CheckFailed', "the node's name is not known; set --node-name"));
    const recording = this.options.recorded();
    if (recording) await within(RECORDING_TIMEOUT_MS, recording);
    const surroundings = this.#surroundings();
    const { accept } = presence;
    const mends = this.options.mending.atBoot;
    const mended = [mends.keeps, ...mends.replaced];
    const basis = JSON.stringify([identity, name, accept, guard.intact, needs.revision, mended]);
    const kubelet = replayAs(identity, accept);
    let kept = this.#kept;
    if (thorough || kept?.basis !== basis || performance.now() - kept.atMs > REUSE_MS) {
      kept = { ...(await replayBoot(kubelet, name, thorough, mends)), basis, atMs: performance.now() };
      this.#kept = kept;
    }
    let machine = this.#machine;
    if (machine?.of !== kept || performance.now() - machine.atMs >= intervalMs) {
      machine = { of: kept, atMs: performance.now(), findings: await checkMachine(kept, kubelet) };
      this.#machine = machine;
    }
    const findings = [
      ...surroundings,
      ...kept.findings,
      ...machine.findings,
      ...(await this.options.podRequests(kubelet, kept.pods, thorough)),
    ];
    // What was read may have come from the queue of writes, which a power cut would lose.
    if (!(await this.options.flushed()) || !(await guard.isMarked()))
      findings.push(finding('CheckFailed', 'the disk has not taken the latest changes'));
    return verdictFrom(findings, kept.pods.length);
  }

  /** What does not depend on the cache. */
  #surroundings(): Finding[] {
    const findings: Finding[] = [];
    const presence = this.options.presence.look();
    if (presence !== 'watching')
      findings.push(finding(presence === 'absent' ? 'KubeletNotUsingHub' : 'KubeletNotSeen'));
    // A kubelet whose certificate has expired calls anonymously, and so seems absent.
    const bootsWithout = presence !== 'absent' && !this.options.presence.needsCertificate;
    for (const { name, expiresAtMs } of this.options.certificates()) {
      const leftMs = expiresAtMs - Date.now();
      if (leftMs > EXPIRY_WARNING_MS) continue;
      if (leftMs <= 0 && name === 'node' && bootsWithout) {
        findings.push(finding('RejoinNeeded'));
        continue;
      }
      const [reason, verb] =
        leftMs > 0 ? (['CertificateExpiring', 'expires'] as const) : (['CertificateExpired', 'expired'] as const);
      findings.push(finding(reason, `the ${name} certificate ${verb} at ${new Date(expiresAtMs).toISOString()}`));
    }
    for (const problem of this.options.keyProblems()) findings.push(finding('CheckFailed', problem));
    return findings;
  }
}
