import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import { Document } from '../../kube/document/document.js';
import { int, message } from '../../kube/document/fields.js';
import { NOT_STARTED, type PodEdits, type Progress } from '../../kube/document/pod-edits.js';
import { FINISHED_PHASES, isLive, type Pod } from '../../kube/pod.js';
import type { PodStatus } from '../../kube/pod-status.js';
import { objectKey } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { CachedObject } from '../need.js';
import type { NodePods } from '../node-pods.js';
import type { ReportedStatus, ReportedStatuses } from '../reported-statuses.js';
import { KeptPods } from './kept-pods.js';
import type { OwnNode } from './own-node.js';
import { Restarts } from './restarts.js';

const MAX_OUTCOMES = 1024;
// How long a replacement that is on the node is given to start offline, before the old pod takes its place.
const SUCCESSOR_MS = 30_000;
// kubelet may notice only at a pod's next sync, a minute later, that it has ended.
const NOTICE_MS = 90_000;
const LONGEST_GRACE_SECONDS = 24 * 3600;
const GRACE = { spec: message(2, { terminationGracePeriodSeconds: int(4) }) };

export interface MendingOptions {
  readonly store: Store;
  readonly pods: NodePods;
  readonly statuses: ReportedStatuses;
  readonly ownNode: OwnNode;
  readonly log: Logger;
  readonly enabled: boolean;
}

/** What mending would do at a boot with no link. */
export interface Mends {
  /** A controller's pod that kubelet rejects is tried again. */
  readonly retries: boolean;
  /** Pods that a clean shutdown ends are kept. */
  readonly keeps: boolean;
  readonly revived: readonly CachedObject[];
  /** The uids of the listed pods in whose place those would run. */
  readonly replaced: ReadonlySet<string>;
}

/** Does for this node's pods what their controllers would, while those are out of reach. */
export class Mending extends EventEmitter<{ change: [] }> {
  /** What kubelet is to be shown. Undefined while that is the same as the cluster has. */
  edits: PodEdits | undefined;
  readonly #restarts = new Restarts(() => this.#update());
  /** How pods that run once have ended, by uid, until the cluster knows. */
  readonly #outcomes: Table<Progress>;
  readonly #kept: KeptPods;
  readonly #silenced = new Set<string>();
  #online = false;
  #outage: { readonly timer: NodeJS.Timeout; successorsHadTime: boolean } | undefined;

  constructor(private readonly options: MendingOptions) {
    super();
    const { store, pods, statuses, ownNode, enabled } = options;
    const changed = (): void => this.#update();
    const limits = { maxRows: MAX_OUTCOMES, whenFull: 'refuse', outlivesStore: true } as const;
    this.#outcomes = new Table(store, { prefix: 'pod-outcomes/', ...limits, afterLoad: changed });
    const hasStarted = (pod: Pod): boolean => pod.started || statuses.withUid(pod.uid)?.status.phase === 'Running';
    this.#kept = new KeptPods({ store, pods, ownNode, hasStarted, changed });
    store.attach({ load: () => this.#loaded(), clear() {} });
    ownNode.on('change', () => this.#revive());
    if (enabled) statuses.on('heard', (report) => this.#heard(report));
    pods.on('change', (before, after) => {
      if (before && (!after || after.finished)) this.#settle(before.uid);
    });
    pods.on('listed', () => {
      for (const uid of this.#outcomes.keys()) if (pods.withUid(uid)?.finished ?? true) this.#settle(uid);
    });
  }

  get atBoot(): Mends {
    const { enabled, ownNode } = this.options;
    const { vacancies } = this.#kept;
    return {
      retries: enabled,
      keeps: ownNode.autonomous === true,
      revived: vacancies.map(({ object }) => object),
      replaced: new Set(
        vacancies.flatMap(({ pod, waiting }) => [...this.#namesakes(pod), ...waiting.map(({ uid }) => uid)]),
      ),
    };
  }

  /** How many pods should be running and are not, going by what kubelet last reported or tried to. */
  get notRunning(): number {
    const { pods, statuses } = this.options;
    const displaced = new Set(this.#kept.displaced);
    return pods.all.filter((pod) => {
      const reported = statuses.withUid(pod.uid)?.status;
      const done = !pod.runsForEver && reported?.phase === 'Succeeded';
      if (!isLive(pod) || displaced.has(pod.uid) || done) return false;
      return this.#restarts.isPaused(pod.uid) || !(reported ? isRunning(reported) : pod.running);
    }).length;
  }

  /** No API server answers. Until the first attempt has failed, the hub is neither offline nor online. */
  offline(): void {
    this.#online = false;
    const timer = setTimeout(() => {
      outage.successorsHadTime = true;
      this.#revive();
    }, SUCCESSOR_MS).unref();
    const outage = { timer, successorsHadTime: false };
    this.#outage = outage;
    void this.options.ownNode.read();
  }

  /** The cluster's word holds again. Only outcomes stay, because it has yet to hear them. */
  online(): void {
    this.#online = true;
    clearTimeout(this.#outage?.timer);
    this.#outage = undefined;
    for (const uid of this.#restarts.uids) this.#restarts.forget(uid);
    for (const pod of this.#kept.retire()) this.#retired(pod);
    this.#update();
  }

  /** The API server has just answered a request of kubelet's. */
  clusterHeard(): void {
    this.#kept.clusterHeard();
  }

  /** A slow disk may open after the link has come or gone. */
  async #loaded(): Promise<void> {
    if (this.#online) this.online();
    await this.options.ownNode.read();
  }

  #heard({ namespace, name, uid, status }: ReportedStatus): void {
    const { pods, log } = this.options;
    const pod = pods.named(namespace, name);
    if (pod?.uid !== uid || pod.mirror || pod.finished || this.#outcomes.has(uid)) return;
    if (status.phase === 'Running' && !pod.started) this.#kept.started(pod);
    if (!FINISHED_PHASES.includes(status.phase ?? '')) return;
    if (!pod.runsForEver && !wasCutShort(status)) {
      // A pod that is hidden is only being torn down.
      if (status.phase === 'Failed' && this.#restarts.isPaused(uid)) return;
      const { phase, startTime, initContainerStatuses, containerStatuses } = status;
      this.#outcomes.set(uid, { phase, startTime, initContainerStatuses, containerStatuses } as Progress);
      log.info({ pod: objectKey(pod), phase }, 'a pod has run to its end, and will not run again');
      this.#restarts.forget(uid);
      this.#update();
      return;
    }
    if (!this.#outage || pod.terminating || !(pod.controller || pods.revived(namespace, name))) return;
    const pauseMs = this.#restarts.begin(pod);
    if (pauseMs === undefined) return;
    const about = { pod: objectKey(pod), reason: status.reason, inSeconds: Math.round(pauseMs / 1000) };
    log.info(about, 'kubelet has ended a pod, which will be started afresh');
    this.#update();
  }

  #revive(): void {
    const { ownNode, statuses, log } = this.options;
    for (const vacancy of this.#outage && ownNode.autonomous ? this.#kept.vacancies : []) {
      const { pod, revived, waiting } = vacancy;
      if (revived || (waiting.length > 0 && !this.#outage?.successorsHadTime)) continue;
      log.info({ pod: objectKey(pod) }, 'the cluster has ended a pod and not replaced it, so it will be started again');
      statuses.forget(pod.uid);
      // A running kubelet must first forget that the pod has ended.
      this.#restarts.forget(pod.uid);
      this.#restarts.begin(pod);
      this.#kept.revive(vacancy);
    }
  }

  /** kubelet reports a pod as running while it stops it. That must not overwrite the end that the cluster has recorded. */
  #retired(pod: Pod): void {
    const { pods, statuses } = this.options;
    const [listed, kept] = [pods.listed.get(objectKey(pod)), pods.kept.get(objectKey(pod))];
    statuses.forget(pod.uid);
    if (!kept || listed?.uid !== pod.uid || listed.terminating) return;
    const spec = new Document(GRACE, kept.object.encoding, kept.object.item).get('spec');
    const graceMs = 1000 * Math.min(spec.get('terminationGracePeriodSeconds'), LONGEST_GRACE_SECONDS);
    this.#silenced.add(pod.uid);
    setTimeout(() => this.#silenced.delete(pod.uid) && this.#update(), graceMs + NOTICE_MS).unref();
  }

  /** The pod has gone, or the cluster knows that it has ended. */
  #settle(uid: string): void {
    if (!this.edits) return;
    this.#outcomes.delete(uid);
    this.#restarts.forget(uid);
    this.#update();
  }

  #namesakes(pod: Pod): string[] {
    return [pod.uid, this.options.pods.listed.get(objectKey(pod))?.uid ?? pod.uid];
  }

  #update(): void {
    const revived = [...this.options.pods.kept.values()].filter((kept) => kept.revived);
    const restarted = this.#restarts.uids;
    const paused = restarted.filter((uid) => this.#restarts.isPaused(uid));
    const edits: PodEdits = {
      hidden: new Set([...paused, ...this.#kept.displaced, ...revived.flatMap(({ pod }) => this.#namesakes(pod))]),
      progress: new Map([...restarted.map((uid) => [uid, NOT_STARTED] as const), ...this.#outcomes.entries()]),
      added: new Map(
        revived.filter(({ pod }) => !paused.includes(pod.uid)).map(({ pod, object }) => [pod.uid, object]),
      ),
      silenced: new Set([...this.#silenced].filter((uid) => !revived.some(({ pod }) => pod.uid === uid))),
    };
    this.edits = Object.values(edits).some(({ size }) => size > 0) ? edits : undefined;
    this.emit('change');
  }
}

const isRunning = ({ phase, containerStatuses = [] }: PodStatus): boolean =>
  phase === 'Running' && containerStatuses.every(({ state }) => state?.running);

/** kubelet gives a pod a reason only when it has evicted or rejected it, or its activeDeadlineSeconds have passed. */
const wasCutShort = ({ phase, reason }: PodStatus): boolean =>
  phase === 'Failed' && !!reason && reason !== 'DeadlineExceeded';
