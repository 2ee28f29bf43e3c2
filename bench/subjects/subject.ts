import type { Link } from '../../test/support/link.js';
import { type Caller, Client, type Encoding } from '../client.js';
import type { Collection } from '../data/collection.js';
import { Informer } from '../informer.js';
import { HUBS, type Program, type SubjectName } from './program.js';
import { Usage } from './usage.js';

/** A running program with a link of its own to the API server, and the clients that use it. */
export class Subject {
  readonly #clients: Client[] = [];
  readonly #informers: Informer[] = [];

  constructor(
    readonly name: SubjectName,
    readonly program: Program,
    readonly link: Link,
  ) {}

  get isHub(): boolean {
    return HUBS.includes(this.name);
  }

  /** The direct path has no process. */
  get usage(): Usage | undefined {
    return this.program.pid === undefined ? undefined : new Usage(this.program.pid);
  }

  /** Both directions since the start, TLS included. */
  get linkBytes(): number {
    return this.link.bytes.toClient + this.link.bytes.toServer;
  }

  client(caller: Caller): Client {
    const client = new Client(this.program.url, this.program.ca, caller);
    this.#clients.push(client);
    return client;
  }

  /** It has listed, and is not yet watching. */
  async informer(caller: Caller, collection: Collection): Promise<Informer> {
    const informer = new Informer(this.client(caller), collection);
    this.#informers.push(informer);
    await informer.list();
    return informer;
  }

  /** A whole list from across the link. `cpuMs` includes the recording that goes on after the answer. */
  async listOnline(client: Client, collection: Collection, encoding: Encoding) {
    const { usage, linkBytes } = this;
    const cpuBefore = usage?.cpuMs ?? 0;
    const { reply, ms } = await client.request(collection.listPath, encoding);
    await usage?.settle();
    const cpuMs = usage && usage.cpuMs - cpuBefore;
    collection.checkList(reply);
    if (this.linkBytes - linkBytes < collection.size) throw new Error('A list meant to cross the link did not');
    return { reply, ms, cpuMs };
  }

  /** Cuts the link, and times a whole list. This is also the proof that the hub recorded what went before. */
  async listOffline(client: Client, collection: Collection, encoding: Encoding): Promise<number> {
    await this.link.refuse();
    const { reply, ms } = await client.request(collection.listPath, encoding);
    collection.checkList(reply);
    return ms;
  }

  async close(): Promise<void> {
    for (const informer of this.#informers) informer.stop();
    await Promise.all(this.#clients.map((client) => client.close()));
    await this.program.kill();
    await this.link.close();
  }
}
