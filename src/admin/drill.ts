import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import { counted, span, timeText } from '../base/words.js';
import type { PodStatus } from '../kube/pod-status.js';
import { objectKey } from '../kube/scope.js';
import type { ReportedStatuses } from '../node/reported-statuses.js';
import { secondsUntilEviction } from '../node/verdict/admission-check.js';
import type { BootPod } from '../node/verdict/boot-pod.js';
import type { OutageHistory } from '../outbox/outages/history.js';
import type { OutageReport } from '../outbox/outages/outage.js';
import type { Upstream } from '../upstream/upstream.js';

const LONGEST_MS = 24 * 3_600_000;
// Kubernetes taints a silent node after 30 s at the earliest, and kubelet needs some of that to report again.
const UNTAINTED_SECONDS = 20;
const DEFAULT_TOLERATION_SECONDS = 300;
const MAX_UNREADY = 256;

export interface DrillOptions {
  readonly upstream: Pick<Upstream, 'confirmed' | 'servers'>;
  readonly history: Pick<OutageHistory, 'separate' | 'currentId' | 'reports' | 'once'>;
  readonly statuses: Pick<ReportedStatuses, 'on'>;
  readonly log: Logger;
  /** Undefined if the hub does not know them. */
  pods(): Promise<readonly BootPod[] | undefined>;
}

export interface DrillReport {
  readonly running: boolean;
  /** Pods that stopped being ready during it. */
  readonly unready: readonly string[];
  readonly outage: OutageReport | undefined;
}

const isReady = ({ conditions }: PodStatus): boolean =>
  conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;

/** A rehearsed outage. Nothing of it is stored, so a restart of the hub ends it, and its timer ignores the date. */
export class Drill {
  #end: (() => void) | undefined;
  #latest: { readonly outageId: number; readonly unready: Set<string> } | undefined;

  constructor(private readonly options: DrillOptions) {
    options.statuses.on('change', (pod, before) => {
      const unready = this.#end && this.#latest?.unready;
      if (!unready || unready.size >= MAX_UNREADY || pod.status.phase === 'Succeeded') return;
      if (isReady(before) && !isReady(pod.status)) unready.add(objectKey(pod));
    });
  }

  /** Answers the control socket. */
  async answer(query: URLSearchParams): Promise<DrillReport> {
    if (query.has('ms')) await this.#start(Number(query.get('ms')), query.has('allow-evictions'));
    if (query.has('end')) this.#end?.();
    if (!this.#latest) throw new InputError('this hub has had no drill since it started; a restart ends a drill');
    const { outageId, unready } = this.#latest;
    const outage = this.options.history.reports.find(({ id }) => id === outageId);
    return { running: this.#end !== undefined, unready: [...unready], outage };
  }

  async #start(ms: number, allowEvictions: boolean): Promise<void> {
    const { upstream, history, log } = this.options;
    if (!(ms > 0 && ms <= LONGEST_MS)) throw new InputError('a drill lasts up to 24h');
    if (!allowEvictions) refuseEvictions(await this.options.pods(), ms);
    if (this.#end) throw new InputError('a drill is running already; "holdfast drill --end" ends it');
    if (!upstream.confirmed) throw new InputError('the link is down already; "holdfast outages" shows what fails');

    history.separate();
    this.#latest = { outageId: history.currentId, unready: new Set() };
    history.once('ended', () => history.separate());
    const reason = `a drill, until ${timeText(Date.now() + ms)}`;
    const releases = upstream.servers.map((server) => server.holdDown(reason));
    const timer = setTimeout(() => this.#end?.(), ms).unref();
    this.#end = () => {
      this.#end = undefined;
      clearTimeout(timer);
      for (const release of releases) release();
      log.info('the drill has ended');
    };
  }
}

/** The cluster cannot tell a drill from an outage. */
function refuseEvictions(pods: readonly BootPod[] | undefined, ms: number): void {
  const tooLongFor = (seconds: number): boolean => ms / 1000 > seconds + UNTAINTED_SECONDS;
  const cure = 'switch autonomy on for this node, make the drill shorter, or add --allow-evictions';
  if (!pods && tooLongFor(DEFAULT_TOLERATION_SECONDS)) {
    throw new InputError(`the hub does not know this node's pods, which Kubernetes may evict after 5m; ${cure}`);
  }
  const evicted = (pods ?? []).filter((pod) => tooLongFor(secondsUntilEviction(pod)));
  const [first] = evicted.sort((a, b) => secondsUntilEviction(a) - secondsUntilEviction(b));
  if (!first) return;
  const when = `${objectKey(first)} after ${span(secondsUntilEviction(first) * 1000)}`;
  throw new InputError(`Kubernetes would evict ${counted(evicted.length, 'pod')} for real, first ${when}; ${cure}`);
}
