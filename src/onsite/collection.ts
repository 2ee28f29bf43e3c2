import { setTimeout as sleep } from 'node:timers/promises';
import type { EventType } from '../kube/codec.js';
import type { WatchRequest } from '../kube/request.js';
import type { Scope } from '../kube/scope.js';
import { satisfies } from '../kube/selectors.js';
import { Refusal } from '../kube/status.js';
import { type ApiObject, keyOf } from './objects.js';

const POLL_MS = 1000;
// A watch that falls further behind gets 410, and its client lists again.
const MAX_CHANGES = 4096;

interface Change {
  readonly before: ApiObject | undefined;
  /** Of a deletion, the object as it last was. */
  readonly object: ApiObject;
  readonly deleted: boolean;
}

export interface ObjectEvent {
  readonly type: EventType;
  readonly object: ApiObject;
}

function fieldOf(object: ApiObject, path: string): string {
  // Of all fields, only an Event's `source` is not named by its path.
  const names = path === 'source' ? ['source', 'component'] : path.split('.');
  return `${names.reduce<unknown>((value, name) => (value as Record<string, unknown>)?.[name], object) ?? ''}`;
}

function isIn({ namespace, labels, fields }: Scope, object: ApiObject): boolean {
  const values = new Map(Object.entries(object.metadata.labels ?? {}));
  return (
    (!namespace || object.metadata.namespace === namespace) &&
    labels.every((label) => satisfies(label, values.get(label.key))) &&
    fields.every((field) => satisfies(field, fieldOf(object, field.key)))
  );
}

/**
 * The objects of one resource, and their changes, found by reading them all again. It counts resourceVersions itself,
 * since a status that the API server has not taken has none.
 */
export class Collection {
  readonly #known = new Map<string, { readonly text: string; readonly object: ApiObject }>();
  readonly #changes: Change[] = [];
  /** Never 0, which in a watch means "any". */
  #version = 1;
  #reading: Promise<void> | undefined;

  constructor(private readonly read: () => Promise<readonly ApiObject[]>) {}

  async list(scope: Scope): Promise<{ resourceVersion: string; items: ApiObject[] }> {
    await this.#refresh();
    const items = Array.from(this.#known.values(), ({ object }) => object).filter((object) => isIn(scope, object));
    return { resourceVersion: `${this.#version}`, items: items.sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1)) };
  }

  /** Goes on until the signal aborts it. */
  async *watch(request: WatchRequest, kind: string, signal: AbortSignal): AsyncGenerator<ObjectEvent> {
    const { scope, start } = request;
    const { resourceVersion, items } = await this.list(scope);
    let seen = Number(start === 'version' ? request.resourceVersion : resourceVersion);
    if (start === 'objects' || start === 'streaming-list') for (const object of items) yield { type: 'ADDED', object };
    if (start === 'streaming-list') {
      const metadata = { name: '', resourceVersion, annotations: { 'k8s.io/initial-events-end': 'true' } };
      yield { type: 'BOOKMARK', object: { kind, apiVersion: 'v1', metadata } };
    }
    for (;;) {
      while (seen !== this.#version) {
        const change = this.#changes[this.#changes.length - (this.#version - seen++)];
        if (!change) throw new Refusal(410, 'that resourceVersion is too old, or is not of this session');
        const { before, object, deleted } = change;
        const was = before !== undefined && isIn(scope, before);
        if (!deleted && isIn(scope, object)) yield { type: was ? 'MODIFIED' : 'ADDED', object };
        else if (was) yield { type: 'DELETED', object };
      }
      await sleep(POLL_MS, undefined, { signal });
      await this.#refresh();
    }
  }

  #refresh(): Promise<void> {
    this.#reading ??= this.read()
      .then((objects) => this.#replace(objects))
      .finally(() => (this.#reading = undefined));
    return this.#reading;
  }

  #replace(objects: readonly ApiObject[]): void {
    const fresh = new Map(objects.map((object) => [keyOf(object), object]));
    for (const [key, { object }] of this.#known) {
      if (fresh.has(key) && fresh.get(key)?.metadata.uid === object.metadata.uid) continue;
      this.#known.delete(key);
      this.#changes.push({ before: object, object: this.#numbered(object), deleted: true });
    }
    for (const [key, read] of fresh) {
      const [text, old] = [JSON.stringify(read), this.#known.get(key)];
      if (text === old?.text) continue;
      const object = this.#numbered(read);
      this.#known.set(key, { text, object });
      this.#changes.push({ before: old?.object, object, deleted: false });
    }
    this.#changes.splice(0, this.#changes.length - MAX_CHANGES);
  }

  #numbered(object: ApiObject): ApiObject {
    return { ...object, metadata: { ...object.metadata, resourceVersion: `${++this.#version}` } };
  }
}
