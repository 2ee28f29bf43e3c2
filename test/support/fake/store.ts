import { randomUUID } from 'node:crypto';
import type { KubeObject, Metadata } from './objects.js';
import type { Resource } from './resources.js';
import { ApiError } from './status.js';

/** Beyond this many changes, the older half is compacted away. */
const MAX_HISTORY = 200_000;

export interface Change {
  version: bigint;
  resource: Resource;
  key: string;
  before?: KubeObject;
  after?: KubeObject;
}

export const keyOf = ({ namespace, name }: Metadata): string => (namespace ? `${namespace}/${name}` : `${name}`);
export const timestamp = (ms = Date.now()): string => new Date(ms).toISOString().replace(/\.\d+/, '');

function undo(objects: Map<string, KubeObject>, { key, before }: Change): void {
  if (before) objects.set(key, before);
  else objects.delete(key);
}

/** The part of etcd: objects, one version counter for them all, and the history of changes. */
export class Store {
  readonly listeners = new Set<(change: Change) => void>();
  readonly #objects = new Map<Resource, Map<string, KubeObject>>();
  #history: Change[] = [];
  #compactedAt = 0n;

  constructor(public version: bigint) {}

  get(resource: Resource, key: string): KubeObject | undefined {
    return this.#collection(resource).get(key);
  }

  /** The objects as they were at `version`, in key order. */
  list(resource: Resource, version = this.version): KubeObject[] {
    const objects = new Map(this.#collection(resource));
    for (const change of this.changesAfter(version).reverse()) if (change.resource === resource) undo(objects, change);
    return [...objects].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, object]) => object);
  }

  changesAfter(version: bigint): Change[] {
    if (version < this.#compactedAt)
      throw new ApiError(410, `too old resource version: ${version} (${this.#compactedAt})`);
    return this.#history.slice(this.#history.findLastIndex((change) => change.version <= version) + 1);
  }

  put(resource: Resource, object: KubeObject): KubeObject {
    const { kind: _kind, apiVersion: _apiVersion, metadata, ...fields } = structuredClone(object);
    const key = keyOf(metadata);
    const before = this.get(resource, key);
    metadata.uid ||= before?.metadata.uid ?? randomUUID();
    metadata.resourceVersion = `${++this.version}`;
    metadata.creationTimestamp ||= before?.metadata.creationTimestamp ?? timestamp();
    const after = { kind: resource.kind, apiVersion: resource.apiVersion, metadata, ...fields };
    this.#collection(resource).set(key, after);
    this.#record({ version: this.version, resource, key, before, after });
    return after;
  }

  remove(resource: Resource, key: string): KubeObject | undefined {
    const before = this.get(resource, key);
    if (!before) return undefined;
    this.#collection(resource).delete(key);
    this.#record({ version: ++this.version, resource, key, before });
    return { ...before, metadata: { ...before.metadata, resourceVersion: `${this.version}` } };
  }

  compact(version = this.version): void {
    this.#compactedAt = version;
  }

  rewind(version: bigint): void {
    for (let last = this.#history.at(-1); last && last.version > version; last = this.#history.at(-1)) {
      undo(this.#collection(last.resource), last);
      this.#history.pop();
    }
    this.version = this.#compactedAt = version;
  }

  #record(change: Change): void {
    if (this.#history.push(change) > MAX_HISTORY) {
      const version = this.#history.splice(0, MAX_HISTORY / 2).at(-1)?.version ?? 0n;
      if (version > this.#compactedAt) this.compact(version);
    }
    for (const listener of this.listeners) listener(change);
  }

  #collection(resource: Resource): Map<string, KubeObject> {
    const objects = this.#objects.get(resource) ?? new Map();
    this.#objects.set(resource, objects);
    return objects;
  }
}
