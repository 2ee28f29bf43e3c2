import type { EncodedObject, NodeFacts } from '../admin/on-site.js';
import { ContainerRuntime } from '../node/machine/container-runtime.js';
import type { CoreEvent } from '../outbox/events/event.js';
import type { ApiObject, NodeObject, PodObject } from './objects.js';
import { protobufAsJson } from './protobuf-json.js';

const MAX_LOGGED_LENGTH = 256;

/** Asks the hub over its control socket. */
export type AskHub = <T>(path: string) => Promise<T>;

function decoded<T>(kind: string, { encoding, base64, status }: EncodedObject): T {
  const item = Buffer.from(base64, 'base64');
  const object = encoding === 'json' ? JSON.parse(item.toString()) : protobufAsJson(kind, item);
  return { kind, apiVersion: 'v1', ...object, ...(status && { status }) };
}

/** The node as root sees it: objects from the hub, and containers from the runtime. */
export class Site {
  /** @param who Goes into each line of the log. */
  constructor(
    private readonly ask: AskHub,
    private readonly who: Readonly<Record<string, string>>,
  ) {}

  facts(): Promise<NodeFacts> {
    return this.ask('/on-site/facts');
  }

  async pods(): Promise<PodObject[]> {
    return (await this.ask<EncodedObject[]>('/on-site/pods')).map((one) => decoded('Pod', one));
  }

  async nodes(): Promise<NodeObject[]> {
    return (await this.ask<EncodedObject[]>('/on-site/nodes')).map((one) => decoded('Node', one));
  }

  events(): Promise<CoreEvent[]> {
    return this.ask('/on-site/events');
  }

  /** Only the names of those that have a pod here, since a node may not read Namespaces. */
  async namespaces(): Promise<ApiObject[]> {
    const names = new Set((await this.pods()).flatMap(({ metadata }) => metadata.namespace ?? []));
    return Array.from(names, (name) => ({ kind: 'Namespace', apiVersion: 'v1', metadata: { name } }));
  }

  /** Await it before the deed, so that what cannot be logged is not done. */
  async logUse(use: Readonly<Record<string, string>>): Promise<void> {
    const query = new URLSearchParams();
    for (const [name, text] of Object.entries({ ...this.who, ...use }))
      query.set(name, text.slice(0, MAX_LOGGED_LENGTH));
    await this.ask(`/on-site/use?${query}`);
  }

  /** A connection for each piece of work, so that a long session outlasts a restart of the runtime. */
  async withRuntime<T>(work: (runtime: ContainerRuntime) => Promise<T>): Promise<T> {
    const runtime = new ContainerRuntime((await this.facts()).runtimeEndpoint);
    return work(runtime).finally(() => runtime.close());
  }
}
