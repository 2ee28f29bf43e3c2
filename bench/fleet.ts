// How long `holdfast fleet` takes for the most Nodes that Kubernetes supports, beside `kubectl get nodes -o json`.
import { createHash } from 'node:crypto';
import { withFacts } from '../src/sync/hub-facts.js';
import { HOLDFAST_BIN } from '../test/support/hub.js';
import { startCluster } from '../test/support/real/cluster.js';
import { run } from '../test/support/real/processes.js';
import { quantile } from './report/figure.js';

const NODES = 5000;
const IMAGES_PER_NODE = 20;
const SAMPLES = 3;

const images = Array.from({ length: IMAGES_PER_NODE }, (_, at) => ({
  names: [`shop/app-${at}@sha256:${createHash('sha256').update(`${at}`).digest('hex')}`, `shop/app-${at}:1.2.3`],
  sizeBytes: 50e6,
}));
const lastHeartbeatTime = new Date().toISOString();
const message = withFacts('the cache holds all that this node needs to boot offline', {
  version: '0.2.0',
  rejoinUntilMs: Date.now() + 340 * 86_400_000,
});
const conditions = [
  ...['MemoryPressure', 'DiskPressure', 'PIDPressure'].map((type) => ({ type, status: 'False', lastHeartbeatTime })),
  { type: 'Ready', status: 'True', reason: 'KubeletReady', lastHeartbeatTime },
  { type: 'OfflineBootReady', status: 'True', reason: 'CacheComplete', message, lastHeartbeatTime },
];
const names = Array.from({ length: NODES }, (_, at) => ({ name: `shop-${at}` }));

async function report(what: string, command: () => Promise<string>, expected: RegExp): Promise<void> {
  const seconds: number[] = [];
  for (let sample = 0; sample < SAMPLES; sample++) {
    const began = performance.now();
    const output = await command();
    seconds.push((performance.now() - began) / 1000);
    if (!expected.test(output)) throw new Error(`${what} did not list every node`);
  }
  console.log(`${what.padEnd(30)}${quantile(seconds, 0.5).toFixed(1)} s`);
}

const cluster = await startCluster();
try {
  await cluster.createAll(
    '/api/v1/nodes',
    names.map((metadata) => ({ metadata, status: { conditions, images } })),
  );
  const spec = { renewTime: lastHeartbeatTime.replace('Z', '000Z') };
  const leases = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
  await cluster.createAll(
    leases,
    names.map((metadata) => ({ metadata, spec })),
  );
  const args = [HOLDFAST_BIN, 'fleet', `--kubeconfig=${cluster.adminKubeconfig}`];
  await report('holdfast fleet', () => run(process.execPath, args), new RegExp(`${NODES} edge nodes: ${NODES} yes`));
  await report('kubectl get nodes -o json', () => cluster.kubectl(['get', 'nodes', '-o', 'json']), /"shop-999"/);
} finally {
  await cluster.stop();
}
