import { once } from 'node:events';
import { copyFile, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { get } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { pino } from 'pino';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { ORIGINALS_ANNOTATION, OUTAGE_TAINTS } from '../../src/autonomy/tolerations.js';
import { TunnelClient } from '../../src/tunnel/tunnel-client.js';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { HOLDFAST_BIN } from '../support/hub.js';
import { type Cluster, startCluster } from '../support/real/cluster.js';
import { writeKeyPair } from '../support/real/control-plane.js';
import { Daemon } from '../support/real/processes.js';

// deploy/cloud as shipped, with only its directories and ports moved, against a real API server.

const deployed = (name: string) => join(import.meta.dirname, '../../deploy/cloud', name);
const PODS = '/api/v1/namespaces/default/pods';

let dir: string;
let cluster: Cluster;
let cloud: Daemon;
let kubeletPort: number;
const cleanUps: (() => unknown)[] = [];

const moved = async (name: string) =>
  (await readFile(deployed(name), 'utf8')).replace(/\/etc\/kubernetes\/holdfast|\/run\/holdfast-cloud/g, dir);
const status = async (): Promise<Json> =>
  json((await once(get({ socketPath: join(dir, 'egress.sock'), path: '/v1/status', agent: false }), 'response'))[0]);
const logs = async (): Promise<Json[]> =>
  (await readFile(cloud.logFile, 'utf8')).split('\n').flatMap((line) => (line.startsWith('{') ? JSON.parse(line) : []));

async function startKubelet(name: string) {
  const server = createServer(await cluster.issueServing(['127.0.0.1']), (_, response) => response.end(name));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUps.push(() => server.close());
  return (server.address() as AddressInfo).port;
}

beforeAll(async () => {
  dir = await mkdtemp(join(tmpdir(), 'holdfast-cloud-'));
  cleanUps.push(() => rm(dir, { recursive: true }));
  await writeFile(join(dir, 'egress.yaml'), await moved('egress-selector.yaml'));
  cluster = await startCluster({ args: [`--egress-selector-config-file=${dir}/egress.yaml`] });
  cleanUps.push(() => cluster.stop());
  await cluster.kubectl(['apply', '--filename', deployed('rbac.yaml'), '--filename', deployed('holdfast-cloud.yaml')]);

  await copyFile(await cluster.kubeconfig(await cluster.issue('holdfast-cloud')), join(dir, 'cloud.conf'));
  await writeKeyPair(dir, 'tunnel', await cluster.issueServing(['127.0.0.1']));
  kubeletPort = await startKubelet('direct');
  const { args } = parse(await moved('holdfast-cloud.yaml')).spec.containers[0];
  const local = ['--tunnel-listen=127.0.0.1:0', '--edge-cidr=127.0.0.0/24', `--kubelet-port=${kubeletPort}`];
  const command = [process.execPath, HOLDFAST_BIN, ...args, ...local];
  cloud = new Daemon(command, join(dir, 'cloud.log'), async () => !(await status()).autonomy.problem);
  cleanUps.push(() => cloud.stop());
  await cloud.start();
});

afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

test('with only the shipped RBAC, tolerations are lengthened, and restored after a crash', async () => {
  const annotate = (value: string | null) => ({ annotations: { 'node.openyurt.io/autonomy-duration': value } });
  const wide = { operator: 'Exists', effect: 'NoExecute', tolerationSeconds: 60 };
  await cluster.request('POST', '/api/v1/nodes', { metadata: { name: 'shop', ...annotate('72h') } });
  const spec = { nodeName: 'shop', containers: [{ name: 'main', image: 'busybox' }] };
  await cluster.request('POST', PODS, { metadata: { name: 'plain' }, spec });
  await cluster.request('POST', PODS, { metadata: { name: 'wide' }, spec: { ...spec, tolerations: [wide] } });
  const outage = (tolerationSeconds: number) =>
    OUTAGE_TAINTS.map((key) => ({ key, operator: 'Exists', effect: 'NoExecute', tolerationSeconds }));
  const has = (name: string, tolerations: object[]) =>
    eventually(async () => {
      const pod = await cluster.request<Json>('GET', `${PODS}/${name}`);
      expect(pod.spec.tolerations).toEqual(tolerations);
      return pod;
    });
  await has('plain', outage(259_200));
  await has('wide', [...outage(259_200).reverse(), wide]);

  await cloud.stop();
  await cluster.request('PATCH', '/api/v1/nodes/shop', { metadata: annotate(null) });
  await cloud.start();
  expect((await has('plain', outage(300))).metadata.annotations?.[ORIGINALS_ANNOTATION]).toBeUndefined();
  await has('wide', [...outage(60).reverse(), wide]);
  expect((await logs()).filter(({ msg }) => msg === 'could not change tolerations')).toEqual([]);
});

test('the shipped egress configuration reaches a node through its tunnel, and kubectl shows a refusal', async () => {
  const addNode = (name: string) =>
    cluster.request('POST', '/api/v1/nodes', {
      metadata: { name },
      status: {
        addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
        daemonEndpoints: { kubeletEndpoint: { Port: kubeletPort } },
      },
    });
  const known = (await status()).nodes.count;
  await addNode('site-a');
  await eventually(async () => expect((await status()).nodes.count).toBe(known + 1));
  const identity = { ca: cluster.ca, certificate: await cluster.issue('system:node:site-a', ['system:nodes']) };
  const hub = new TunnelClient({
    server: { host: '127.0.0.1', port: (await logs()).findLast(({ msg }) => msg === 'listening').tunnelPort },
    kubelet: { host: '127.0.0.1', port: await startKubelet('tunnelled') },
    log: pino({ level: 'silent' }),
    identity: () => identity,
  });
  cleanUps.push(() => hub.stop());
  await eventually(() => hub.status.state === 'up');
  const spec = { nodeName: 'site-a', containers: [{ name: 'main', image: 'busybox' }] };
  await cluster.request('POST', PODS, { metadata: { name: 'talker' }, spec });
  expect(await cluster.kubectl(['logs', 'talker'])).toBe('tunnelled');

  await addNode('site-b');
  await eventually(() =>
    expect(cluster.kubectl(['exec', 'talker', '--', 'true'])).rejects.toThrow(
      /2 nodes have the address 127.0.0.1 \(site-a, site-b\); put Hostname first/,
    ),
  );
});

test('the shipped RBAC gives no more than that', async () => {
  const rights = await cluster.kubectl(['auth', 'can-i', '--list', '--no-headers', '--as=holdfast-cloud']);
  const own = rights.split('\n').filter((line) => /^\w/.test(line) && !line.startsWith('selfsubject'));
  expect(own.map((line) => line.replace(/\s+/g, ' ')).sort()).toEqual([
    'nodes [] [] [list watch]',
    'pods [] [] [list watch patch]',
  ]);
});
