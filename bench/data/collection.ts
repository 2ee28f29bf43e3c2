import { setTimeout as sleep } from 'node:timers/promises';
import { PROTOBUF, type Reply } from '../../test/support/client.js';
import type { ClusterClient } from '../../test/support/real/cluster-client.js';
import { waitFor } from '../../test/support/real/processes.js';
import { describeReply } from '../client.js';
import { type Etcd, MAX_OPERATIONS } from './etcd.js';
import { decodeListing, type Listing } from './listing.js';
import { NAMESPACE, nameOf, render, type Template } from './templates.js';

export interface Change {
  name: string;
  resourceVersion: string;
}

const CONCURRENT_CHANGES = 64;

/** Concurrent writes may be answered out of order. */
const later = (a: string, b = '0') => (BigInt(a) > BigInt(b) ? a : b);

/** Many objects of one resource, and what a whole list of them must hold. */
export class Collection {
  /** All namespaces, as kubelet and kube-proxy ask. */
  readonly path: string;
  /** What an informer asks first: a list from the API server's watch cache. */
  readonly listPath: string;
  readonly #folder: string;
  readonly #versions = new Map<string, string>();
  #edition = 0;
  #revision = '0';

  private constructor(
    private readonly cluster: ClusterClient,
    private readonly etcd: Etcd,
    template: Template,
    private readonly protobuf: string,
  ) {
    this.path = `${template.api}/${template.resource}`;
    this.listPath = `${this.path}?resourceVersion=0`;
    this.#folder = `/registry/${template.etcdFolder}/${NAMESPACE}`;
  }

  /** The template goes through the API server once, to be validated and to gain defaults and managedFields. */
  static async create(cluster: ClusterClient, etcd: Etcd, template: Template): Promise<Collection> {
    const path = `${template.api}/namespaces/${NAMESPACE}/${template.resource}`;
    const { metadata } = await cluster.request('POST', path, template.object);
    const objectPath = `${path}/${metadata.name}`;
    const { body } = await cluster.pool.request({ method: 'GET', path: objectPath, headers: { accept: PROTOBUF } });
    const protobuf = Buffer.from(await body.arrayBuffer()).toString('latin1');
    await cluster.request('DELETE', objectPath);
    return new Collection(cluster, etcd, template, protobuf);
  }

  get size(): number {
    return this.#versions.size;
  }

  async resize(size: number): Promise<void> {
    if (size < this.size) {
      const deleteRange = { key: `${this.#folder}/${nameOf(size)}`, rangeEnd: `${this.#folder}0` };
      this.#revision = await this.etcd.commit([{ deleteRange }]);
      while (this.size > size) this.#versions.delete(nameOf(this.size - 1));
    }
    while (this.size < size) {
      await this.#put(Array.from({ length: Math.min(MAX_OPERATIONS, size - this.size) }, (_, i) => this.size + i));
    }
    await this.#served();
  }

  /** Rewrites objects in rotation, each under a resourceVersion of its own. */
  async change(count: number, perSecond = Infinity): Promise<Change[]> {
    const changes: Change[] = [];
    const start = performance.now();
    let begun = 0;
    const work = async () => {
      while (begun < count) {
        const earlyMs = start + (begun++ * 1000) / perSecond - performance.now();
        if (earlyMs > 0) await sleep(earlyMs);
        const index = this.#edition++ % this.size;
        changes.push({ name: nameOf(index), resourceVersion: await this.#put([index]) });
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_CHANGES }, work));
    await this.#served();
    return changes;
  }

  /** Throws unless the reply decodes and holds every object once, at its latest version. Returns the list. */
  checkList(reply: Reply): Listing {
    if (reply.status !== 200) throw new Error(`A list of ${this.path} got ${describeReply(reply)}`);
    const list = decodeListing(reply);
    this.checkItems(list.items);
    return list;
  }

  checkItems(items: Listing['items']): void {
    const missing = new Map(this.#versions);
    for (const { metadata } of items) {
      if (metadata.namespace !== NAMESPACE) continue;
      const expected = missing.get(metadata.name);
      if (metadata.resourceVersion !== expected)
        throw new Error(`A list has ${metadata.name} at version ${metadata.resourceVersion}, not ${expected}`);
      missing.delete(metadata.name);
    }
    if (missing.size > 0) throw new Error(`A list of ${this.path} lacks ${missing.size} of ${this.size} objects`);
  }

  async #put(indexes: number[]): Promise<string> {
    const put = (index: number) => ({
      put: { key: `${this.#folder}/${nameOf(index)}`, value: render(this.protobuf, index, this.#edition) },
    });
    const revision = await this.etcd.commit(indexes.map(put));
    for (const name of indexes.map(nameOf)) this.#versions.set(name, later(revision, this.#versions.get(name)));
    this.#revision = later(revision, this.#revision);
    return revision;
  }

  async #served(): Promise<void> {
    const path = `${this.path}?fieldSelector=metadata.name=none&resourceVersion=${this.#revision}`;
    await waitFor(`the API server to catch up on ${this.path}`, () => this.cluster.request('GET', path));
  }
}
