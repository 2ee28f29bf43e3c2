import { fileURLToPath } from 'node:url';
import { POOL_LABEL } from '../../../src/filters/filter.js';
import { eventually } from '../eventually.js';
import { reservePort } from '../ports.js';
import { type ClusterClient, uniqueName } from './cluster-client.js';
import { startEdge } from './edge.js';

const RBAC = fileURLToPath(new URL('../../../deploy/rbac.yaml', import.meta.url));

/** The hubs of a new pool, with the shipped RBAC, each on its own loopback address. Resolves when all have met. */
export async function startSiteEdges(cluster: ClusterClient, size: number, flags: string[]) {
  await cluster.kubectl(['apply', '-f', RBAC]);
  const [pool, port] = [uniqueName('shop'), await reservePort()];
  const edges = await Promise.all(
    Array.from({ length: size }, async (_, at) => {
      const [name, address] = [`${pool}-${at + 1}`, `127.0.0.${11 + at}`];
      const status = { addresses: [{ type: 'InternalIP', address }] };
      await cluster.request('POST', '/api/v1/nodes', { metadata: { name, labels: { [POOL_LABEL]: pool } }, status });
      return startEdge(cluster, { name, args: [`--site-address=${address}:${port}`, ...flags] });
    }),
  );
  for (const { hub } of edges) {
    const heard = async () => (await hub.status()).site.neighbours.filter(({ state }) => state === 'up').length;
    await eventually(async () => (await heard()) === size - 1, { timeoutMs: 90_000, what: 'the hubs to meet' });
  }
  return edges;
}
