import { type Entries, type Subject, subjectKey } from '../cache/store/entries.js';
import type { Views } from '../cache/store/views.js';
import type { Pod } from '../kube/pod.js';
import { selectedName } from '../kube/scope.js';
import { type NodePods, referencesOf } from './node-pods.js';
import type { NodeIdentity } from './pod-list.js';

// Beyond this many, what a departed pod used is left to eviction.
const MAX_WAITING = 20_000;

/** Deletes what the node held only for a pod that has left it: tokens, Secrets, ConfigMaps, claims. */
export class PodCleanup {
  readonly #waiting = new Map<string, Subject>();

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly pods: NodePods,
    private readonly node: NodeIdentity,
  ) {
    pods.on('departed', (pod) => this.#departed(pod));
  }

  /** kubelet stops watching only once the containers have ended, and may keep the watch for a new pod. */
  run(): void {
    for (const [key, subject] of this.#waiting) {
      const { identity, resource, namespace, name } = subject;
      if (!this.pods.use(resource, namespace, name)) {
        const views = this.views
          .of(identity, subject)
          .filter(({ key: { scope } }) => scope.namespace === namespace && selectedName(scope) === name);
        if (views.some((view) => view.listeners.size > 0)) continue;
        for (const view of views) view.drop();
        for (const entry of this.entries.about(subject)) this.entries.delete(entry);
      }
      this.#waiting.delete(key);
    }
  }

  #departed(pod: Pod): void {
    const { identity } = this.node;
    if (!identity) return;
    const account = { identity, group: '', resource: 'serviceaccounts', namespace: pod.namespace };
    for (const token of this.entries.about({ ...account, name: pod.serviceAccount })) {
      if (token.podUid === pod.uid) this.entries.delete(token);
    }
    for (const reference of referencesOf(pod)) {
      const subject = { identity, group: '', ...reference };
      if (this.#waiting.size < MAX_WAITING) this.#waiting.set(subjectKey(subject), subject);
    }
  }
}
