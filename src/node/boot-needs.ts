import { Tally } from '../base/tally.js';
import type { Needs } from '../cache/needs.js';
import { feedIdentity, type NodeIdentity } from '../cache/owner.js';
import type { Entries, Entry } from '../cache/store/entries.js';
import type { ViewKey } from '../cache/store/view-rows.js';
import type { Views } from '../cache/store/views.js';
import { type GroupResource, resourceName, selectedName } from '../kube/scope.js';
import { pathOf } from './kubelet-replay.js';
import { ANY, type Need } from './need.js';
import { needsOfNode, needsOfPod, POD_LIST } from './needs.js';
import type { NodePods } from './node-pods.js';
import { isPodView } from './pod-list.js';

const keyOf = (resource: GroupResource, namespace = '', name = ''): string =>
  `${resourceName(resource)} ${name === ANY ? '' : namespace} ${name}`;

function keysOf({ rule, namespace, name, pod }: Need): string[] {
  if (rule.verb === 'token') return [`token ${pod?.uid}`];
  if (rule.verb === 'discovery') return [pathOf(rule.resource, {})];
  // The name of a following object stands only on the disk, so every object of its resource is kept.
  return [keyOf(rule.resource, namespace, name), ...(rule.follow ? [keyOf(rule.follow.rule.resource, '', ANY)] : [])];
}

/** The resources in which a change to one object can change what a boot needs, or whether it has that. */
function resourcesRead({ rule, name, wanted }: Need): string[] {
  return name || wanted ? [rule, rule.follow?.rule ?? rule].map(({ resource }) => resourceName(resource)) : [];
}

/** The table in needs.ts, applied to this node's pods: says whether a given view or entry is needed. */
export class BootNeeds implements Needs {
  /** Grows whenever the needs, or the cache's answers to them, may have changed. */
  revision = 0;
  /** Grows whenever the cache may have lost an answer to one of them. */
  losses = 0;
  readonly #tallies = { keys: new Tally(), read: new Tally() };
  #ofNode: { readonly name: string; readonly needs: readonly Need[] } | undefined;

  constructor(
    private readonly node: NodeIdentity,
    private readonly pods: NodePods,
    views: Views,
    entries: Entries,
  ) {
    const isOwn = (identity: string): boolean => identity === node.identity || identity === feedIdentity(node);
    pods.on('change', (before, after) => {
      this.#exchange(before ? needsOfPod(before) : [], after ? needsOfPod(after) : []);
      this.revision++;
    });
    pods.on('listed', () => this.revision++);
    entries.on('change', (entry) => {
      if (!isOwn(entry.identity)) return;
      this.revision++;
      if (this.includesEntry(entry) && !entries.find(entry, entry.variant)) this.losses++;
    });
    views.on('change', ({ key }, event) => {
      if (!isOwn(key.identity)) return;
      // A wider view that no boot needs may still have been the one that answered.
      if (event.type === 'dropped' && (!selectedName(key.scope) || this.includesView(key))) this.losses++;
      if (event.type !== 'advanced') this.revision++;
      // Pods announce their own changes. Of a list such as that of Services, it matters only that it is held.
      else if (event.changes.length > 0 && key.scope.resource !== 'pods' && this.#now.read.has(resourceName(key.scope)))
        this.revision++;
    });
  }

  get known(): boolean {
    return this.pods.known;
  }

  includesView(key: ViewKey): boolean {
    const { identity, scope } = key;
    if (identity === feedIdentity(this.node)) return true;
    if (identity !== this.node.identity || scope.labels.length > 0) return false;
    if (resourceName(scope) === resourceName(POD_LIST.resource)) return isPodView(key, this.node);
    const name = selectedName(scope);
    return name ? this.includesObject(scope, scope.namespace, name) : this.#now.keys.has(keyOf(scope, scope.namespace));
  }

  includesEntry(entry: Entry): boolean {
    if (entry.identity !== this.node.identity) return false;
    if (entry.kind === 'token') return this.#now.keys.has(`token ${entry.podUid}`);
    if (entry.kind === 'discovery') return this.#now.keys.has(entry.name);
    return entry.kind === 'object' && this.includesObject(entry, entry.namespace, entry.name);
  }

  includesObject(resource: GroupResource, namespace: string, name: string): boolean {
    const { keys } = this.#now;
    return keys.has(keyOf(resource, namespace, name)) || keys.has(keyOf(resource, '', ANY));
  }

  /** The node's name may come late, with its credential. */
  get #now(): Record<'keys' | 'read', Tally> {
    const name = this.node.name ?? ANY;
    if (this.#ofNode?.name === name) return this.#tallies;
    const needs = needsOfNode(name);
    this.#exchange(this.#ofNode?.needs ?? [], needs);
    this.#ofNode = { name, needs };
    return this.#tallies;
  }

  #exchange(gone: readonly Need[], added: readonly Need[]): void {
    const { keys, read } = this.#tallies;
    for (const key of gone.flatMap(keysOf)) keys.remove(key);
    for (const key of added.flatMap(keysOf)) keys.add(key);
    for (const resource of gone.flatMap(resourcesRead)) read.remove(resource);
    for (const resource of added.flatMap(resourcesRead)) read.add(resource);
  }
}
