import { setTimeout as sleep } from 'node:timers/promises';
import { type ClusterApi, explain, isOvertaken } from '../autonomy/cluster-api.js';
import { Mirror } from '../autonomy/mirror.js';
import type { NodeRecord } from '../autonomy/node-record.js';
import type { Log } from '../base/log.js';
import {
  currentOf,
  INSTALLER_LABEL,
  type Installer,
  type Plan,
  planTurn,
  readInstaller,
  TURN_ANNOTATION,
} from './turns.js';

// An install takes far longer, and looking at every change would cost more with thousands of nodes.
const REVIEW_MS = 500;

export interface RolloutOptions {
  readonly api: ClusterApi;
  readonly nodes: Mirror<NodeRecord>;
  readonly log: Log;
  readonly namespace: string;
  readonly atOnce: number;
}

/**
 * Gives the installer pods their turns. A DaemonSet cannot do that itself: it makes all its first pods together. All
 * state is on the pods, so a restart loses nothing. Only one replica may run, or each would give its own turns.
 */
export class Rollout {
  readonly #pods: Mirror<Installer>;
  #stopped = false;
  /** The pod that was last given a turn, as it was before. */
  #given: Installer | undefined;
  #said = '';

  constructor(private readonly options: RolloutOptions) {
    const { api, log, namespace } = options;
    const only = { namespace, labels: INSTALLER_LABEL };
    this.#pods = new Mirror({ api, log, resource: 'pods', only, read: readInstaller });
    void this.#run();
  }

  stop(): void {
    this.#stopped = true;
    this.#pods.stop();
  }

  async #run(): Promise<void> {
    while (!this.#stopped) {
      await this.#review();
      await sleep(REVIEW_MS, undefined, { ref: false });
    }
  }

  async #review(): Promise<void> {
    const { nodes, atOnce } = this.options;
    if (nodes.problem ?? this.#pods.problem) return;
    // Until the watch has brought the last turn back, it would not be counted.
    if (this.#given && this.#pods.items.get(this.#given.key)?.resourceVersion === this.#given.resourceVersion) return;
    const pods = [...this.#pods.items.values()];
    const plan = planTurn(pods, (name) => nodes.items.get(name)?.ready ?? false, atOnce);
    this.#report(pods, plan);
    const ended = pods.find(({ phase, turn }) => (phase === 'done' || phase === 'failed') && turn !== phase);
    if (plan.next) await this.#annotate(plan.next, 'given');
    if (ended) await this.#annotate(ended, ended.phase);
  }

  async #annotate(pod: Installer, turn: string): Promise<void> {
    const { api, log } = this.options;
    const { key, node, resourceVersion } = pod;
    const metadata = { resourceVersion, annotations: { [TURN_ANNOTATION]: turn } };
    try {
      await api.patchPod(key, { metadata });
      if (turn === 'given') this.#given = pod;
      log.info({ node, turn }, 'changed a turn');
    } catch (error) {
      if (!isOvertaken(error)) log.warn({ node, turn, reason: explain(error as Error) }, 'could not change a turn');
    }
  }

  #report(pods: readonly Installer[], { stopped }: Plan): void {
    const current = currentOf(pods);
    const progress = { done: current.filter(({ phase }) => phase === 'done').length, nodes: current.length };
    const said = JSON.stringify([progress, stopped?.node, stopped?.why]);
    if (said === this.#said) return;
    this.#said = said;
    if (stopped) this.options.log.warn({ ...progress, ...stopped }, 'the rollout has stopped');
    else this.options.log.info(progress, 'rollout');
  }
}
