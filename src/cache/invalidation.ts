import { isTokenRequest, type KubeRequest } from '../kube/request.js';
import { CAN_I, isSelfReview, WHAT_CAN_I } from '../kube/reviews.js';
import { namedIn, objectKey, selectedName, sliceOf } from '../kube/scope.js';
import { subjectOf } from './admission.js';
import type { Needs } from './needs.js';
import { callerOf } from './owner.js';
import { isAbout, type LateLists } from './record/late-lists.js';
import type { Entries, Subject } from './store/entries.js';
import type { Views } from './store/views.js';

/** Takes cached answers out of use when the API server's later word contradicts them. */
export class Invalidation {
  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: Needs,
    private readonly late: LateLists,
  ) {}

  /**
   * After a 403, whatever could answer that request is held back until a retry succeeds. What the node needs to boot
   * is still served, because the 403 may be brief and the link may fail before the retry.
   */
  forbid(identity: string, request: KubeRequest): void {
    const { views, entries, needs } = this;
    const reads = request.verb === 'get' || request.verb === 'list' || request.verb === 'watch';
    this.#forgetReviews(identity, request);
    if (!reads && request.verb !== 'discovery' && !isTokenRequest(request) && !isSelfReview(request)) return;
    const subject = subjectOf(identity, request);
    for (const entry of entries.about(subject)) {
      if ((entry.kind === 'token') === isTokenRequest(request) && !needs.includesEntry(entry)) entries.delete(entry);
    }
    if (!reads || !('scope' in request)) return;
    const scope = request.verb === 'get' ? namedIn(request.scope, request.name) : request.scope;
    this.late.giveUp((key) => isAbout(identity, scope)(key) && !needs.includesView(key));
    for (const view of views.of(identity, scope, selectedName(scope))) {
      const holdsObject = request.verb === 'get' && view.index.has(objectKey(subject));
      const answers = holdsObject || sliceOf(view.key.scope, scope, view.key.representation);
      if (answers && !needs.includesView(view.key) && view.state?.forbidden !== 'list') {
        view.amend({ forbidden: request.verb });
      }
    }
  }

  /** The caller may have been told that it can do what has now been refused. */
  #forgetReviews(identity: string, request: KubeRequest): void {
    const resource = 'scope' in request ? request.scope.resource : '';
    for (const review of [CAN_I, WHAT_CAN_I]) {
      for (const entry of this.entries.about({ identity, ...review, namespace: '', name: '' })) {
        const [about] = entry.variant.split(' ', 1);
        if (review === WHAT_CAN_I || about === resource || about === '*') this.entries.delete(entry);
      }
    }
  }

  /** With all that it has read as someone else. */
  forgetIdentity(identity: string): void {
    this.late.giveUp((key) => callerOf(key.identity) === identity);
    for (const view of this.views.all) if (callerOf(view.key.identity) === identity) view.evict();
    for (const entry of this.entries.all) if (callerOf(entry.identity) === identity) this.entries.delete(entry);
  }

  /** Drops these identities' single copies of an object that no longer exists. */
  forgetObject(object: Omit<Subject, 'identity'>, identities: readonly string[]): void {
    for (const identity of identities) {
      for (const entry of this.entries.about({ ...object, identity }))
        if (entry.kind === 'object') this.entries.delete(entry);
    }
  }

  /** The resourceVersions of all that is held of these API groups. If etcd is behind any of them, it was restored. */
  heldVersions(groups: readonly string[]): string[] {
    const ofViews = this.views.all
      .filter(({ key, state }) => groups.includes(key.scope.group) && !state?.beforeRestore)
      .map(({ state }) => state?.resourceVersion ?? '');
    const ofEntries = this.entries.all.filter(({ group }) => groups.includes(group));
    return [...ofViews, ...ofEntries.map((entry) => entry.resourceVersion)];
  }

  /** etcd was restored from a backup. Of all that came before, only what a boot needs is served until it is replaced. */
  markBeforeRestore(): void {
    this.late.giveUp(() => true);
    for (const view of this.views.all) view.amend({ beforeRestore: true });
    for (const entry of this.entries.all) {
      if (this.needs.includesEntry(entry)) this.entries.markBeforeRestore(entry);
      else if (entry.kind !== 'discovery') this.entries.delete(entry);
    }
  }
}
