import type { NodeIdentity } from '../cache/owner.js';
import { type Entries, type Subject, subjectKey } from '../cache/store/entries.js';
import type { Views } from '../cache/store/views.js';
import type { Pod } from '../kube/pod.js';
import { selectedName } from '../kube/scope.js';
import type { BootNeeds } from './boot-needs.js';
import { needsOfPod } from './needs.js';

// Beyond this many, what a deleted pod used is left to eviction.
const MAX_WAITING = 20_000;

/** Deletes what the node held only for a pod that has left it, such as its tokens and Secrets. */
export class PodCleanup {
  readonly #waiting = new Map<string, Subject>();

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: BootNeeds,
    private readonly node: NodeIdentity,
  ) {}

  /** Tokens go at once. The rest waits for `run`, because another pod may use it too. */
  podDeleted(pod: Pod): void {
    const { identity } = this.node;
    if (!identity) return;
    for (const { rule, namespace = '', name = '' } of needsOfPod(pod)) {
      const subject = { identity, group: rule.resource.group, resource: rule.resource.resource, namespace, name };
      if (rule.verb === 'token') {
        for (const token of this.entries.about(subject)) if (token.podUid === pod.uid) this.entries.delete(token);
      } else if (this.#waiting.size < MAX_WAITING) this.#waiting.set(subjectKey(subject), subject);
    }
  }

  run(): void {
    for (const [key, subject] of this.#waiting) {
      const { identity, namespace, name } = subject;
      if (!this.needs.includesObject(subject, namespace, name)) {
        const views = this.views
          .of(identity, subject, name)
          .filter(({ key: { scope } }) => scope.namespace === namespace && selectedName(scope) === name);
        // kubelet stops watching only once the containers have ended, and may keep the watch for a new pod.
        if (views.some((view) => view.followed)) continue;
        for (const view of views) view.drop();
        for (const entry of this.entries.about(subject)) this.entries.delete(entry);
      }
      this.#waiting.delete(key);
    }
  }
}
