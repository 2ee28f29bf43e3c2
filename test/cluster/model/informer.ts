import { ok } from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client, Watch } from '../../support/client.js';
import type { KubeObject, WatchEvent } from '../../support/fake/objects.js';
import { sourceOf } from '../../support/real/edge.js';
import { type Collection, keyOf, type Oracle } from './oracle.js';
import { isAnswer, listAll, unlessAborted } from './reads.js';

const POLL_MS = 25;
const RETRY_MS = 150;

/** Lists and watches as client-go's reflector does, and throws at the first thing that the API server would not send. */
export class Informer {
  objects = new Map<string, KubeObject>();
  /** The version to resume from; undefined while it has to list. */
  version: string | undefined;
  /** The version of the last list or change that the hub sent it. */
  newestSent = 0n;
  /** The uids of the objects that it has from the hub, and not only from a list that went round it. */
  sentByHub = new Set<string>();
  watch: Watch | undefined;
  stopped = false;
  #restart: Promise<Client> | undefined;

  constructor(
    readonly collection: Collection,
    private readonly style: { limit?: number; streaming?: boolean },
    private readonly oracle: Oracle,
    private readonly count: (what: string) => void,
  ) {}

  async run(): Promise<void> {
    // As in client-go: any version at first, and the latest after a 410.
    for (let listFrom = '0'; !this.stopped; await sleep(RETRY_MS)) {
      const client = await this.#restart;
      if (client) [this.version, this.#restart] = [undefined, undefined];
      if (client && client !== this.collection.client) await this.#list('', client);
      if (!this.version && !this.style.streaming) await this.#list(listFrom);
      if (this.version || this.style.streaming) await this.#follow();
      if (this.version) listFrom = '';
    }
  }

  /** Stops watching, and lists again. A list through another client than the hub's leaves the hub's view behind. */
  relist(through = Promise.resolve(this.collection.client)): void {
    this.#restart = through;
  }

  async #list(version: string, client = this.collection.client): Promise<void> {
    const list = await listAll({ ...this.collection, client }, { limit: this.style.limit, version });
    if (!list) return;
    await this.oracle.check(`An informer's ${list.source} list`, this.collection, list.version, list.items);
    this.count(`${list.source} lists`);
    this.objects = new Map(list.items.map((item) => [keyOf(item), item]));
    this.version = list.version;
    if (client !== this.collection.client) return;
    this.newestSent = BigInt(list.version);
    this.sentByHub = new Set(list.items.map(({ metadata }) => metadata.uid));
  }

  async #follow(): Promise<void> {
    const { client, path, accept } = this.collection;
    const start = this.version
      ? `resourceVersion=${this.version}`
      : 'sendInitialEvents=true&resourceVersionMatch=NotOlderThan';
    const url = `${path}&watch=true&allowWatchBookmarks=true&${start}`;
    const watch = await client.watch(url, { accept }).catch(unlessAborted);
    if (!watch) return;
    if (watch.status !== 200) return void isAnswer(watch.refusal, url);
    const what = `the ${sourceOf(watch)} watch ${url}`;
    if (!this.version) this.objects = new Map();
    this.watch = watch;
    for (let open = true; open; await sleep(POLL_MS)) {
      if (this.stopped || this.#restart) watch.close();
      open = watch.state === 'open';
      for (const event of watch.events.splice(0)) {
        this.#apply(event, what);
        this.count(`${sourceOf(watch)} ${event.type === 'ERROR' ? 'errors' : 'events'}`);
      }
    }
    this.watch = undefined;
    ok(!(watch.error instanceof SyntaxError) && !/into an event/.test(`${watch.error}`), `${what}: ${watch.error}`);
    if (this.version) await this.oracle.check(`After ${what}, the state`, this.collection, this.version, this.items);
  }

  get items(): KubeObject[] {
    return [...this.objects.values()];
  }

  #apply({ type, object }: WatchEvent, what: string): void {
    if (type === 'ERROR') {
      ok(object.code === 410, `${what} failed: ${JSON.stringify(object)}`);
      this.version = undefined;
      return;
    }
    const { resourceVersion = '', annotations } = object.metadata;
    const about = `${what} sent ${type} ${keyOf(object)}@${resourceVersion} after ${this.version}`;
    if (this.version) ok(BigInt(resourceVersion) - BigInt(this.version) >= (type === 'BOOKMARK' ? 0 : 1), about);
    if (this.version || annotations?.['k8s.io/initial-events-end']) this.version = resourceVersion;
    if (type === 'BOOKMARK') return;
    ok(this.objects.has(keyOf(object)) === (type !== 'ADDED'), about);
    if (this.version) this.newestSent = BigInt(resourceVersion);
    this.sentByHub.add(object.metadata.uid);
    if (type === 'DELETED') this.objects.delete(keyOf(object));
    else this.objects.set(keyOf(object), object);
  }
}
