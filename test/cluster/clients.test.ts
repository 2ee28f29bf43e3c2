import { spawn } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { ClusterClient } from '../support/real/cluster-client.js';
import { type Edge, reading, startEdge } from '../support/real/edge.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { configMaps } from '../support/requests.js';
import { watchOverWebSocket } from '../support/websocket.js';

// As the client's own examples watch: with no resourceVersion.
const PYTHON_WATCH = `
import sys
from kubernetes import client, config, watch
config.load_kube_config()
for event in watch.Watch().stream(client.CoreV1Api().list_namespaced_config_map, sys.argv[1]):
    print(event['type'], event['object'].metadata.name, event['object'].data['k'], flush=True)
`;
const QUESTIONS = [
  'explain configmap.data',
  'auth can-i list configmaps',
  'auth can-i --list',
  'auth whoami',
  'get --raw /openid/v1/jwks',
  'get configmaps -o name --as=reader',
];

let cluster: ClusterClient, edge: Edge, homes: string;
beforeAll(async () => {
  cluster = await sharedCluster();
  edge = await startEdge(cluster, { args: ['--log-level=debug'] });
  homes = await mkdtemp(join(tmpdir(), 'holdfast-homes-'));
});
afterAll(() => Promise.all([edge.close(), rm(homes, { recursive: true })]));

/** Each run has an empty home, as in a container that has just started, so kubectl has no cache of its own. */
async function start(name: 'kubectl' | 'python', args: string[], token: string) {
  const KUBECONFIG = await cluster.kubeconfig({ token }, edge.hub.url, edge.hub.ca);
  const child = spawn(await program(name), args, { env: { KUBECONFIG, HOME: await mkdtemp(join(homes, 'home-')) } });
  onTestFinished(() => void child.kill('SIGKILL'));
  const run = { stdout: '', stderr: '', code: undefined };
  child.stdout.on('data', (chunk) => (run.stdout += chunk));
  child.stderr.on('data', (chunk) => (run.stderr += chunk));
  const ended = new Promise<typeof run>((resolve) =>
    child.on('close', (code) => resolve(Object.assign(run, { code }))),
  );
  const printed = (text: RegExp) =>
    eventually(() => expect(run.stdout, run.stderr).toMatch(text), { timeoutMs: 60_000 });
  return Object.assign(run, { ended, printed });
}

async function setUp() {
  const namespace = await cluster.createNamespace();
  const path = configMaps(namespace);
  const add = (name) => cluster.request('POST', path, { metadata: { name }, data: { k: 'v1' } });
  for (const name of ['kept', 'gone']) await add(name);
  const tokenOf = (name, ...more) => cluster.serviceAccountToken(namespace, name, [reading('', 'configmaps'), ...more]);
  return { namespace, path, add, tokenOf };
}

test('a watch over a WebSocket brings the same messages as from the API server', async () => {
  const { path, tokenOf } = await setUp();
  const token = await tokenOf('app');
  for (const accept of [ACCEPT.json, ACCEPT.protobuf, ACCEPT.table]) {
    const client = edge.client({ token, headers: { accept } });
    const url = `${path}?watch=true&fieldSelector=metadata.name%3Dkept&timeoutSeconds=1&includeObject=None`;
    const both = await Promise.all([client, edge.direct(client)].map((one) => watchOverWebSocket(one, url)));
    expect(await Promise.all(both.map(({ closed }) => closed))).toEqual([1000, 1000]);
    // A row ends with its object's age.
    const [hub, direct] = both.map(({ messages }) =>
      messages.map(({ data, binary }) => [binary, data.toString('latin1').replace(/"\d+s"/, '')]),
    );
    expect([hub, direct.length]).toEqual([direct, 1]);
  }
});

test("the Python client's and kubectl's watches outlast the link, and both get offline what they last saw", async () => {
  const { namespace, path, add, tokenOf } = await setUp();
  await cluster.grant('reader', [reading('', 'configmaps')]);
  const app = await tokenOf('app');
  const operator = await tokenOf('operator', { apiGroups: [''], resources: ['users'], verbs: ['impersonate'] });
  const python = () => start('python', ['-c', PYTHON_WATCH, namespace], app);
  const kubectl = (command) => start('kubectl', ['-n', namespace, ...command.split(' ')], operator);
  const ask = (commands) => Promise.all(commands.map(async (command) => (await kubectl(command)).ended));

  const watchers = [await python(), await kubectl('get configmaps -w')];
  for (const watcher of watchers) await watcher.printed(/kept/);
  for (const k of ['v2', 'v3']) await cluster.request('PATCH', `${path}/kept`, { data: { k } });
  await cluster.request('DELETE', `${path}/gone`);
  await add('new');
  for (const watcher of watchers) await watcher.printed(/new/);
  const refills = () => edge.hub.logs.filter((line) => line.msg === 'refilled a view' && line.namespace === namespace);
  await eventually(() => expect(refills()).toHaveLength(2));
  const live = await ask(QUESTIONS);
  expect(live.map(({ code, stderr }) => code || stderr)).toEqual(QUESTIONS.map(() => ''));

  await edge.offline();
  const replayed = await ask(QUESTIONS);
  expect(replayed.map(({ code, stdout }) => [code, stdout])).toEqual(live.map(({ stdout }) => [0, stdout]));
  expect(watchers.map(({ code, stderr }) => code ?? stderr)).toEqual(['', '']);
  // kubectl exits when its watch ends, and the Python client resumes.
  await edge.online();
  expect(await watchers[1].ended).toMatchObject({ code: 0, stderr: '' });
  await add('later');
  await watchers[0].printed(/later/);

  await edge.offline();
  await edge.reboot();
  const restarted = await python();
  await restarted.printed(/new/);
  expect(restarted.stdout).toBe('ADDED kept v3\nADDED later v1\nADDED new v1\n');
  const [listed, whoami, ready] = await ask(['get configmaps', 'auth whoami', 'get --raw /readyz']);
  expect(listed.stdout.match(/^\w+/gm)).toEqual(['NAME', 'kept', 'new']);
  expect(whoami.stdout).toContain(`${namespace}:operator`);
  expect([ready.code, ready.stderr]).toEqual([1, expect.stringContaining('cannot reach the API server')]);
});
