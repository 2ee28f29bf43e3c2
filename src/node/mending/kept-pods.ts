import type { Encoding } from '../../kube/codec.js';
import { asNew } from '../../kube/document/pod-edits.js';
import { isLive, type Pod, readPod } from '../../kube/pod.js';
import { readPodStatus } from '../../kube/pod-status.js';
import { objectKey } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { CachedObject } from '../need.js';
import type { KeptPod, NodePods } from '../node-pods.js';
import type { OwnNode } from './own-node.js';

// Beyond these limits a pod is not kept, and the verdict names it.
const MAX_PODS = 512;
const MAX_POD_BYTES = 128 * 1024;
// A controller that has had this long to replace a pod on this node does not mean to.
const REPLACEMENT_MS = 60_000;
// The replicas of one workload are not all ended in the same instant.
const TOGETHER_MS = 5000;

interface Row {
  readonly encoding: Encoding;
  /** In base64. */
  readonly item: string;
  /** A shutdown ended it, and not its controller. */
  readonly shutdown: boolean;
  /** The uids of the pods of its workload that ran beside it. */
  readonly beside: readonly string[];
  /** Set while it is revived: the uids of the replacements that could not start, and are hidden. */
  readonly displaces?: readonly string[] | undefined;
}

/** A kept pod that nothing has replaced. */
export interface Vacancy extends KeptPod {
  /** Its replacements that are on the node and have not started. */
  readonly waiting: readonly Pod[];
}

export interface KeptPodsOptions {
  readonly store: Store;
  readonly pods: NodePods;
  readonly ownNode: OwnNode;
  hasStarted(pod: Pod): boolean;
  changed(): void;
}

/** On a node with autonomy, keeps each pod that the cluster ends, until it is replaced or clearly no longer wanted. */
export class KeptPods {
  readonly #rows: Table<Row>;
  /** For each row, since when the cluster has had the chance to replace it. */
  readonly #sinceMs = new Map<string, number>();

  constructor(private readonly options: KeptPodsOptions) {
    const { store, pods, ownNode } = options;
    const limits = { maxRows: MAX_PODS, whenFull: 'refuse', outlivesStore: false } as const;
    this.#rows = new Table(store, { prefix: 'kept-pods/', ...limits, afterLoad: () => this.#loaded() });
    pods.on('ending', (pod, now) => this.#ending(pod, now));
    pods.on('listed', () => void this.#keepTerminating());
    ownNode.on('change', () => {
      void this.#keepTerminating();
      if (!ownNode.autonomous) for (const key of this.#rows.keys()) this.#set(key, undefined);
    });
  }

  /** The uids of the replacements that are hidden. */
  get displaced(): string[] {
    return this.#rows.values().flatMap(({ displaces }) => displaces ?? []);
  }

  get vacancies(): Vacancy[] {
    return [...this.options.pods.kept.values()].flatMap((kept) => {
      const waiting = this.#successorsOf(kept.pod);
      return kept.revived || !this.#isReplaced(kept.pod, waiting) ? { ...kept, waiting } : [];
    });
  }

  revive({ pod, waiting }: Vacancy): void {
    const displaces = waiting.map(({ uid }) => uid);
    this.#amend(objectKey(pod), displaces);
  }

  /** A replacement has run offline. It may be Pending again after a reboot, and must not be displaced for that. */
  started({ uid }: Pod): void {
    for (const [key, { pod, revived }] of this.options.pods.kept) {
      if (!revived && this.#successorsOf(pod).some((one) => one.uid === uid)) this.#set(key, undefined);
    }
  }

  /** The link is back. Returns the pods that were revived. They stay kept, since it may fail again. */
  retire(): Pod[] {
    this.#sinceMs.clear();
    const revived = [...this.options.pods.kept.values()].filter((kept) => kept.revived).map(({ pod }) => pod);
    for (const pod of revived) this.#amend(objectKey(pod), undefined);
    return revived;
  }

  /** The API server has just answered kubelet. Only this ages a pod, since a link may be dead long before that shows. */
  clusterHeard(): void {
    const { pods, ownNode } = this.options;
    const nowMs = performance.now();
    for (const [key, { pod }] of pods.kept) {
      const successors = this.#successorsOf(pod);
      const replaced = successors.some(this.options.hasStarted);
      const listed = pods.listed.get(key);
      const underWay = successors.length > 0 || (listed?.uid === pod.uid && listed.terminating && !listed.finished);
      if (ownNode.shuttingDown || (underWay && !replaced) || !this.#sinceMs.has(key)) this.#sinceMs.set(key, nowMs);
      const ageMs = nowMs - (this.#sinceMs.get(key) ?? nowMs);
      if (ageMs > (replaced ? TOGETHER_MS : REPLACEMENT_MS)) this.#set(key, undefined);
    }
  }

  /** Those that began to end before the Node was annotated, or while the hub was not watching. Never rejects. */
  async #keepTerminating(): Promise<void> {
    const { pods, ownNode } = this.options;
    for (const [key, pod] of ownNode.autonomous ? [...pods.listed] : []) {
      if (!pod.terminating || pods.kept.has(key)) continue;
      const object = await pods.read(pod).catch(() => undefined);
      if (object && pods.listed.get(key) === pod && !pods.kept.has(key)) this.#ending(pod, object);
    }
  }

  #ending(pod: Pod, { encoding, item }: CachedObject): void {
    const { pods, ownNode } = this.options;
    if (!ownNode.autonomous || !pod.started || !pod.runsForEver || pod.mirror || item.length > MAX_POD_BYTES) return;
    const { reason, conditions = [] } = readPodStatus(encoding, item);
    const disruption = conditions.find(({ type, status }) => type === 'DisruptionTarget' && status === 'True');
    // A drain, a preemption or a taint is the cluster's own decision that the pod leaves this node.
    if (disruption && disruption.reason !== 'TerminationByKubelet') return;
    const shutdown = ownNode.shuttingDown || reason === 'Terminated';
    if (!shutdown && !pod.controller) return;
    // This pod was their replacement.
    for (const [key, { beside }] of this.#rows.entries()) {
      if (pods.kept.get(key)?.pod.workload === pod.workload && !beside.includes(pod.uid)) this.#set(key, undefined);
    }
    const beside = this.#peersOf(pod).flatMap((peer) => (peer.started ? peer.uid : []));
    this.#set(objectKey(pod), { encoding, item: asNew(encoding, item).toString('base64'), shutdown, beside });
  }

  #peersOf({ workload, uid }: Pod): Pod[] {
    return [...this.options.pods.listed.values()].filter((one) => one.workload === workload && one.uid !== uid);
  }

  /** A controller may start the new pod before it ends the old one, or want fewer. A shutdown has no such plan. */
  #successorsOf(pod: Pod): Pod[] {
    const row = this.#rows.get(objectKey(pod));
    return this.#peersOf(pod).filter((peer) => isLive(peer) && !(row?.shutdown && row.beside.includes(peer.uid)));
  }

  #isReplaced(pod: Pod, successors: readonly Pod[]): boolean {
    if (successors.some(this.options.hasStarted)) return true;
    const endedByShutdown = (one: Pod): boolean => this.#rows.get(objectKey(one))?.shutdown === true;
    // Its replacement had started, and then the node was shut down.
    const kept = [...this.options.pods.kept.values()];
    return (
      !endedByShutdown(pod) && kept.some((other) => other.pod.workload === pod.workload && endedByShutdown(other.pod))
    );
  }

  #amend(key: string, displaces: Row['displaces']): void {
    const row = this.#rows.get(key);
    if (row) this.#set(key, { ...row, displaces });
  }

  #set(key: string, row: Row | undefined): void {
    if (!row) this.#rows.delete(key);
    else if (!this.#rows.set(key, row)) return;
    this.#announce(key, row);
    this.options.changed();
  }

  #announce(key: string, row: Row | undefined): void {
    const object = row && { encoding: row.encoding, item: Buffer.from(row.item, 'base64') };
    const revived = row?.displaces !== undefined;
    this.#sinceMs.delete(key);
    this.options.pods.keep(key, object && { pod: readPod(object.encoding, object.item), object, revived });
  }

  /** The store may have been emptied, too. */
  #loaded(): void {
    const keys = new Set([...this.options.pods.kept.keys(), ...this.#rows.keys()]);
    for (const key of keys) this.#announce(key, this.#rows.get(key));
    this.options.changed();
  }
}
