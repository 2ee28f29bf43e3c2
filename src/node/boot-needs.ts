import { feedIdentity, type Needs, type NodeIdentity } from '../cache/owner.js';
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

interface Evaluated {
  readonly nodeName: string | undefined;
  readonly keys: ReadonlySet<string>;
  /** The resources in which a change to one object can change what a boot needs, or whether it has that. */
  readonly read: ReadonlySet<string>;
}

/** The table in needs.ts, applied to this node's pods: says whether a given view or entry is needed. */
export class BootNeeds implements Needs {
  /** Grows whenever the needs, or the cache's answers to them, may have changed. */
  revision = 0;
  #evaluated: Evaluated | undefined;

  constructor(
    private readonly node: NodeIdentity,
    private readonly pods: NodePods,
    views: Views,
    entries: Entries,
  ) {
    const changed = (identity: string): void => {
      if (identity === node.identity || identity === feedIdentity(node)) this.revision++;
    };
    pods.on('change', () => {
      this.#evaluated = undefined;
      this.revision++;
    });
    entries.on('change', ({ identity }) => changed(identity));
    views.on('change', ({ key }, event) => {
      if (event.type !== 'advanced') changed(key.identity);
      // Pods announce their own changes. Of a list such as that of Services, it matters only that it is held.
      else if (event.changes.length > 0 && key.scope.resource !== 'pods' && this.#now.read.has(resourceName(key.scope)))
        changed(key.identity);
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

  get #now(): Evaluated {
    const nodeName = this.node.name;
    if (this.#evaluated && this.#evaluated.nodeName === nodeName) return this.#evaluated;
    const needs = [...needsOfNode(nodeName ?? ANY), ...this.pods.all.flatMap(needsOfPod)];
    const rules = needs.flatMap(({ rule, name, wanted }) => (name || wanted ? [rule, rule.follow?.rule ?? rule] : []));
    const read = new Set(rules.map((rule) => resourceName(rule.resource)));
    this.#evaluated = { nodeName, keys: new Set(needs.flatMap(keysOf)), read };
    return this.#evaluated;
  }
}
