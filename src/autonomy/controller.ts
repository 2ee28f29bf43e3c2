import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import { DURATION_ANNOTATION } from '../kube/document/node-schema.js';
import { type ClusterApi, explain, isOvertaken } from './cluster-api.js';
import { DeadNodes } from './dead-nodes.js';
import { Mirror } from './mirror.js';
import type { NodeRecord } from './node-record.js';
import { nextStep, ORIGINALS_ANNOTATION, type PodRecord, readPod, type Step } from './tolerations.js';

const MAX_WRITES_AT_ONCE = 8;
const ACTIVE_PODS = 'spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed';
// How long a lifted limit stays lifted. The controller manager reads only a pod's newest state, and must get to see
// this one. That matters most on a tainted node, when it is also busiest; a healthy one may be tainted at any moment.
const PAUSE_MS = 1000;
const TAINTED_PAUSE_MS = 10_000;

export interface AutonomyOptions {
  readonly api: ClusterApi;
  readonly nodes: Mirror<NodeRecord>;
  readonly log: Log;
  /** The most autonomy that a dead node has. Unset, no node is taken for dead. */
  readonly replaceDeadAfterMs?: number | undefined;
}

/** A pod that is not yet as it should be. */
interface Task {
  readonly backoff: Backoff;
  /** When this replica first saw that only limits remain to be set. */
  liftedAtMs?: number | undefined;
  timer?: NodeJS.Timeout;
}

/**
 * Keeps pods' outage tolerations in step with their node's annotations. All state is on the pods, and every write
 * names the version that it was planned from, so replicas need no leader.
 */
export class AutonomyController {
  readonly #pods: Mirror<PodRecord>;
  readonly #dead: DeadNodes | undefined;
  // Each holds a pod at most once.
  readonly #queue = new Set<string>();
  readonly #writing = new Set<string>();
  readonly #tasks = new Map<string, Task>();
  #stopped = false;

  constructor(private readonly options: AutonomyOptions) {
    const { api, nodes, log } = options;
    this.#dead = options.replaceDeadAfterMs === undefined ? undefined : new DeadNodes(log);
    this.#pods = new Mirror({ api, log, resource: 'pods', only: { fields: ACTIVE_PODS }, read: readPod });
    this.#pods.on('change', (key) => this.#enqueue(key)).on('current', () => this.#drain());
    nodes.on('change', (name, before) => this.#nodeChanged(name, before)).on('current', () => this.#drain());
  }

  get status(): { pending: number; problem: string | undefined } {
    return { pending: new Set([...this.#queue, ...this.#tasks.keys()]).size, problem: this.#problem };
  }

  stop(): void {
    this.#stopped = true;
    this.#pods.stop();
  }

  get #problem(): string | undefined {
    return this.options.nodes.problem ?? this.#pods.problem;
  }

  #nodeChanged(name: string, before: NodeRecord | undefined): void {
    const node = this.options.nodes.items.get(name);
    if (node?.badDuration !== undefined && node.badDuration !== before?.badDuration) {
      const advice = `${DURATION_ANNOTATION} is not a duration such as 72h or 1h30m, and is taken to mean for ever`;
      this.options.log.warn({ node: name, value: node.badDuration }, advice);
    }
    const changed = this.#dead?.nodeChanged(this.options.nodes.items, name, before) ?? [];
    if (!before || before.autonomySeconds !== node?.autonomySeconds) changed.push(name);
    if (changed.length === 0) return;
    for (const [key, pod] of this.#pods.items) if (changed.includes(pod.nodeName)) this.#enqueue(key);
  }

  #autonomySeconds(name: string, { autonomySeconds }: NodeRecord): number | undefined {
    const { replaceDeadAfterMs = Infinity } = this.options;
    if (autonomySeconds === undefined || !this.#dead?.has(name)) return autonomySeconds;
    return Math.min(autonomySeconds, Math.ceil(replaceDeadAfterMs / 1000));
  }

  #enqueue(key: string): void {
    this.#queue.add(key);
    this.#drain();
  }

  /** Nothing is written from a view that may be stale: it could undo another replica's work. */
  #drain(): void {
    if (this.#stopped || this.#problem !== undefined) return;
    for (const key of this.#queue) {
      if (this.#writing.size >= MAX_WRITES_AT_ONCE) return;
      if (this.#writing.has(key)) continue;
      this.#queue.delete(key);
      this.#reconcile(key);
    }
  }

  #reconcile(key: string): void {
    const { nodes } = this.options;
    const pod = this.#pods.items.get(key);
    const node = pod && nodes.items.get(pod.nodeName);
    const step = pod && node && nextStep(pod, this.#autonomySeconds(pod.nodeName, node));
    clearTimeout(this.#tasks.get(key)?.timer);
    if (!step) {
      this.#tasks.delete(key);
      return;
    }
    const task = this.#tasks.get(key) ?? { backoff: new Backoff(500, 30_000) };
    this.#tasks.set(key, task);
    if (step.kind === 'limit') {
      task.liftedAtMs ??= performance.now();
      const waitMs = task.liftedAtMs + (node.tainted ? TAINTED_PAUSE_MS : PAUSE_MS) - performance.now();
      if (waitMs > 0) {
        this.#revisit(key, task, waitMs);
        return;
      }
    } else task.liftedAtMs = undefined;
    this.#writing.add(key);
    void this.#write(key, pod, step).then((failed) => {
      this.#writing.delete(key);
      // After a success, the watch brings the pod back.
      if (failed) this.#revisit(key, task, task.backoff.nextMs());
      this.#drain();
    });
  }

  #revisit(key: string, task: Task, afterMs: number): void {
    task.timer = setTimeout(() => this.#enqueue(key), afterMs).unref();
  }

  /** Returns whether to try again. */
  async #write(key: string, pod: PodRecord, { kind, tolerations, originals }: Step): Promise<boolean> {
    const { api, log } = this.options;
    const annotations = { [ORIGINALS_ANNOTATION]: originals ?? null };
    const patch = { metadata: { resourceVersion: pod.resourceVersion, annotations }, spec: { tolerations } };
    try {
      await api.patchPod(key, patch);
      log.info({ pod: key, node: pod.nodeName, step: kind }, 'changed tolerations');
      return false;
    } catch (error) {
      if (!isOvertaken(error)) log.warn({ pod: key, reason: explain(error as Error) }, 'could not change tolerations');
      return true;
    }
  }
}
