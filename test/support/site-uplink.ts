import { ACCEPT } from './client.js';
import { eventually } from './eventually.js';
import type { LoggedRequest } from './fake/server.js';
import type { Hub } from './hub.js';

const WAIT = { timeoutMs: 60_000 };

/** So that a busy machine is not taken for a dead link. */
export const PATIENT = ['--min-probe-timeout=20s', '--read-timeout=60s', '--max-reconnect-interval=500ms'];
/** The list that kubelet's informer starts with. */
export const SERVICES = ['/api/v1/services?resourceVersion=0', { headers: { accept: ACCEPT.protobuf } }] as const;

export const wholeServices = ({ url }: LoggedRequest) =>
  url.startsWith('/api/v1/services') && !url.includes('fieldSelector');

/** Waits until the hub reaches its API server by its 'own' link, through this neighbour, or is 'down'. */
export function wayIs(hub: Hub, way: string | RegExp) {
  return eventually(
    async () => {
      const [{ state, through = 'own' }] = (await hub.status()).servers;
      const is = state === 'up' ? through : state;
      return typeof way === 'string' ? is === way : way.test(is);
    },
    { ...WAIT, what: `the way to be ${way}` },
  );
}

/** A neighbour's name, or 'server'. Undefined while the feed is not live. */
async function originOf(hub: Hub, resource: string): Promise<string | undefined> {
  const feed = (await hub.status()).feeds.find((one) => one.resource.startsWith(resource));
  return feed?.is === 'live' ? (feed.from ?? 'server') : undefined;
}

export function comesFrom(hub: Hub, origin: string, resource = 'services') {
  return eventually(async () => (await originOf(hub, resource)) === origin, {
    ...WAIT,
    what: `${resource} to come from ${origin}`,
  });
}

/** Waits until one node fetches the resource, and all others take it from that one. */
export function soleFetcher<T extends { name: string; hub: Hub }>(nodes: readonly T[], resource = 'services') {
  return eventually(async () => {
    const origins = await Promise.all(nodes.map(({ hub }) => originOf(hub, resource)));
    const fetcher = nodes[origins.indexOf('server')];
    if (origins.filter((origin) => origin === fetcher?.name).length === nodes.length - 1 && fetcher) return fetcher;
    throw new Error(`${resource} come from ${origins}`);
  }, WAIT);
}
