import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json, text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { Client } from 'undici';
import { type Cluster, type ClusterOptions, startCluster } from './cluster.js';
import { type ClusterAccess, ClusterClient } from './cluster-client.js';
import { deferCleanup } from './processes.js';
import { MAIN_VERSION, type Version } from './versions.js';

/**
 * The run's one cluster of this version, started when a test first asks for it. Test files keep apart by
 * `createNamespace()` and `uniqueName()`, and never stop it.
 */
export async function sharedCluster(version: Version = MAIN_VERSION): Promise<ClusterClient> {
  const socket = process.env.HOLDFAST_TEST_CLUSTERS;
  if (!socket) throw new Error('sharedCluster() works only in the cluster tier. Elsewhere, use startCluster().');
  // With no compaction, a test can ask for any old version however long the run has lasted.
  const args = ['--etcd-compaction-interval=0'];
  const options: ClusterOptions = { version, args };
  const lender = new Client('http://localhost', { socketPath: socket });
  try {
    const reply = await lender.request({ method: 'POST', path: '/', body: JSON.stringify(options) });
    if (reply.statusCode !== 200) throw new Error(await reply.body.text());
    return new ClusterClient((await json(reply.body)) as ClusterAccess);
  } finally {
    await lender.close();
  }
}

/** Runs in vitest's main process, which outlives every test file. Returns the function that stops the clusters. */
export async function lendClusters(): Promise<() => Promise<void>> {
  const clusters = new Map<string, Promise<Cluster>>();
  const server = createServer(async (request, response) => {
    try {
      const options = await text(request);
      const cluster = clusters.get(options) ?? startCluster(JSON.parse(options));
      clusters.set(options, cluster);
      response.end(JSON.stringify((await cluster).access));
    } catch (error) {
      response.writeHead(500).end(inspect(error));
    }
  });
  // The reply holds the cluster's keys, so the socket is in a folder that only this user can enter.
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-clusters-'));
  const removeDir = deferCleanup(['rm', '-rf', dir]);
  process.env.HOLDFAST_TEST_CLUSTERS = join(dir, 'socket');
  await once(server.listen(process.env.HOLDFAST_TEST_CLUSTERS), 'listening');

  return async () => {
    server.close();
    // A cluster that failed to start has already failed its tests.
    await Promise.allSettled([...clusters.values()].map(async (cluster) => (await cluster).stop()));
    await removeDir();
  };
}
