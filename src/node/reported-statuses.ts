import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { crc32 } from 'node:zlib';
import type { Logger } from 'pino';
import type { Pod } from '../kube/pod.js';
import { type PodStatus, readPodStatus } from '../kube/pod-status.js';
import { readStatusPatch } from '../kube/pod-status-patch.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import type { NodePods } from './node-pods.js';

// Beyond these limits a report is not kept. kubelet sends it again ten seconds later.
const MAX_PODS = 1024;
const MAX_PATCH_BYTES = 64 * 1024;
const MAX_WAITING = 256;

export interface ReportedStatus {
  readonly namespace: string;
  readonly name: string;
  /** As the API server knows the pod. */
  readonly uid: string;
  readonly status: PodStatus;
}

interface Events {
  /** `before` is the pod's last report, or else its status in the cached pod list. */
  change: [after: ReportedStatus, before: PodStatus];
  /** For each refused patch, after any `change`. kubelet repeats a report every ten seconds. */
  heard: [report: ReportedStatus];
  /** The API server has taken a newer status, or the pod has gone. */
  forgotten: [uid: string];
}

/**
 * The status that kubelet last tried to report for each pod on this node, for as long as the API server has not taken
 * it. So it is empty while the link is up. It outlives a reboot.
 */
export class ReportedStatuses extends EventEmitter<Events> {
  readonly #byUid: Table<ReportedStatus>;
  /** A checksum of the last patch to each version of a pod, since kubelet repeats it for the whole outage. */
  readonly #applied = new WeakMap<Pod, number>();
  #turn = Promise.resolve();
  #waiting = 0;

  constructor(
    store: Store,
    private readonly pods: NodePods,
    private readonly log: Logger,
  ) {
    super();
    const limits = { maxRows: MAX_PODS, whenFull: 'refuse', outlivesStore: true } as const;
    this.#byUid = new Table(store, { prefix: 'pod-statuses/', ...limits });
    pods.on('deleted', ({ uid }) => this.forget(uid));
    // A pod may also have gone while the hub was not running.
    pods.on('listed', () => {
      for (const uid of this.#byUid.keys()) if (!pods.has(uid)) this.forget(uid);
    });
  }

  get all(): ReportedStatus[] {
    return this.#byUid.values();
  }

  withUid(uid: string): ReportedStatus | undefined {
    return this.#byUid.get(uid);
  }

  named(namespace: string, name: string): ReportedStatus | undefined {
    return this.withUid(this.pods.named(namespace, name)?.uid ?? '');
  }

  /** The pod's true status: the reported one, or else the cached one. Undefined if the node has no such pod. */
  async statusOf(namespace: string, name: string): Promise<PodStatus | undefined> {
    const pod = this.pods.named(namespace, name);
    return pod && (this.withUid(pod.uid)?.status ?? this.#cached(pod));
  }

  /** kubelet's patch has not reached the API server. Resolves when it is recorded, and never rejects. */
  refused(namespace: string, name: string, patch: Buffer): Promise<void> {
    if (patch.length > MAX_PATCH_BYTES || this.#waiting >= MAX_WAITING) return this.#turn;
    return this.#inTurn(() => this.#record(this.pods.named(namespace, name), patch));
  }

  /** The API server has taken a patch, so the cached pod says the truth again. */
  delivered(namespace: string, name: string): void {
    const pod = this.pods.named(namespace, name);
    if (pod && (this.#waiting > 0 || this.#byUid.has(pod.uid))) void this.#inTurn(async () => this.forget(pod.uid));
  }

  #inTurn(step: () => Promise<void>): Promise<void> {
    this.#waiting++;
    this.#turn = this.#turn
      .then(step)
      .catch((error) => this.log.warn({ cause: error.message }, 'could not keep the status that kubelet reports'))
      .finally(() => this.#waiting--);
    return this.#turn;
  }

  async #record(pod: Pod | undefined, bytes: Buffer): Promise<void> {
    const sum = crc32(bytes);
    if (!pod) return;
    const { namespace, name, uid } = pod;
    const known = this.withUid(uid);
    if (known && this.#applied.get(pod) === sum) return void this.emit('heard', known);
    const patch = readStatusPatch(bytes);
    if ((patch.uid ?? uid) !== uid) return;
    const cached = await this.#cached(pod);
    if (!cached || !this.pods.has(uid)) return;
    const before = this.withUid(uid)?.status;
    const after = { namespace, name, uid, status: patch.applyTo(cached) };
    this.#applied.set(pod, sum);
    const changed = !isDeepStrictEqual(before, after.status) && this.#byUid.set(uid, after);
    if (changed) this.emit('change', after, before ?? cached);
    this.emit('heard', after);
  }

  async #cached(pod: Pod): Promise<PodStatus | undefined> {
    const object = await this.pods.read(pod);
    return object && readPodStatus(object.encoding, object.item);
  }

  /** What was reported no longer holds for the pod of this uid. */
  forget(uid: string): void {
    if (!this.#byUid.has(uid)) return;
    this.#byUid.delete(uid);
    this.emit('forgotten', uid);
  }
}
