import { deepStrictEqual } from 'node:assert';
import { LRUCache } from 'lru-cache';
import type { Client } from '../../support/client.js';
import type { KubeObject } from '../../support/fake/objects.js';

/** A collection as one caller asks for it. `path` has a query, even if an empty one. */
export interface Collection {
  client: Client;
  path: string;
  accept: string;
}

export const keyOf = ({ metadata }: KubeObject) => `${metadata.namespace}/${metadata.name}`;

/** What the model writes, alike in both encodings: a client that asks for protobuf may be answered in JSON. */
function byKey(objects: KubeObject[]) {
  const content = ({ metadata: { uid, labels, annotations }, spec }: KubeObject) => [
    ...[uid, labels, annotations],
    ...[spec?.clusterIP, spec?.nodeName],
  ];
  return Object.fromEntries(objects.map((object) => [keyOf(object), content(object)]));
}

const versions = (objects: KubeObject[]) =>
  objects.map((object) => `${keyOf(object)}@${object.metadata.resourceVersion}`).sort();

/** Asks the API server itself what a collection held at a version. */
export class Oracle {
  readonly #answers = new LRUCache<string, KubeObject[]>({ max: 200 });

  constructor(private readonly admin: Client) {}

  async #at(path: string, version = ''): Promise<KubeObject[]> {
    // A version with a limit is an exact read from etcd, on every server version.
    const url = `${path}&limit=100000&resourceVersion=${version}`;
    const known = version && this.#answers.get(url);
    if (known) return known;
    const reply = await this.admin.get(url);
    if (reply.status !== 200) throw new Error(`The API server has no ${url}: ${reply.text}`);
    const { items, metadata } = reply.object;
    if (version) deepStrictEqual(metadata.resourceVersion, version);
    this.#answers.set(url, items);
    return items;
  }

  /** From a list of its whole namespace, since a list of one name is never an exact read. */
  async checkObject(what: string, path: string, object: KubeObject): Promise<void> {
    const all = await this.#at(path.replace(/[^/]+$/, '?'), object.metadata.resourceVersion);
    const expected = all.filter(({ metadata }) => path.endsWith(`/${metadata.name}`));
    deepStrictEqual(byKey([object]), byKey(expected), `${what} of ${path} is not what the API server held`);
  }

  /** With no version, against the present state. */
  async check(what: string, collection: Omit<Collection, 'client'>, version: string, objects: KubeObject[]) {
    const expected = await this.#at(collection.path, version);
    try {
      deepStrictEqual(versions(objects), versions(expected));
      deepStrictEqual(byKey(objects), byKey(expected));
    } catch (error) {
      const { path, accept } = collection;
      throw new Error(`${what} of ${path} (${accept}) at version "${version}": ${(error as Error).message}`);
    }
  }
}
