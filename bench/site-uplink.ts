// The bytes that Services and EndpointSlices cost on the uplink: one node, and a site of five with --site-feeds.
import { startSiteEdges } from '../test/support/real/site-edges.js';
import { soleFetcher } from '../test/support/site-uplink.js';
import { Client } from './client.js';
import { Informer } from './informer.js';
import { createWorld } from './world.js';

const OBJECTS = 2000;
const CHANGES = 200;
const NODES = 5;

const world = await createWorld();
const { cluster, callers, services, slices } = world;

/** In kB, on all links and both ways: until the hubs have met, and from then on. */
async function measure(size: number): Promise<{ joining: number; running: number }> {
  const edges = await startSiteEdges(cluster, size, ['--site-feeds']);
  const kilobytes = () => edges.reduce((sum, { link: { bytes } }) => sum + bytes.toClient + bytes.toServer, 0) / 1000;
  const clients: Client[] = [];
  const informers = new Map([services, slices].map((collection) => [collection, [] as Informer[]]));
  try {
    await soleFetcher(edges);
    const joining = kilobytes();
    for (const { hub, keys } of edges) {
      for (const caller of [{ ...callers.kubelet, keys }, callers.kubeProxy, callers.coreDns]) {
        const client = new Client(hub.url, hub.ca, caller);
        clients.push(client);
        for (const collection of caller.token ? [services, slices] : [services]) {
          const informer = new Informer(client, collection);
          informers.get(collection)?.push(informer);
          await informer.list();
          await informer.watch();
        }
      }
    }
    for (const [collection, following] of informers) {
      const changes = await collection.change(CHANGES);
      for (const informer of following) await informer.arrivals(changes);
    }
    return { joining, running: kilobytes() - joining };
  } finally {
    for (const informer of [...informers.values()].flat()) informer.stop();
    for (const one of [...clients, ...edges]) await one.close();
  }
}

try {
  await world.hold({ services: OBJECTS, slices: OBJECTS });
  const [one, site] = [await measure(1), await measure(NODES)];
  const row = (what: string, alone: number, together: number) =>
    `${what.padEnd(28)}1 node ${alone.toFixed(0)} kB, ${NODES} nodes ${together.toFixed(0)} kB: ${(together / alone).toFixed(2)} x`;
  console.log(row('Once the hubs have met', one.running, site.running));
  console.log(row("With each hub's first start", one.joining + one.running, site.joining + site.running));
} finally {
  await world.stop();
}
