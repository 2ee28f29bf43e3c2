import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Reply } from '../test/support/client.js';
import { configMap, NODE_NAME, node, pod } from '../test/support/fake/objects.js';
import { writeKubeconfig } from '../test/support/pki.js';
import { type Rig, startRig } from '../test/support/rig.js';

const PODS = `/api/v1/pods?fieldSelector=spec.nodeName=${NODE_NAME}`;

const step = (text: string) => console.log(`\n${text}`);
const result = (text: string) => console.log(`   ${text}`);
const shellQuoted = (text: string) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);

function describe(reply: Reply): string {
  if (reply.status !== 200) return `${reply.status} ${reply.object.message}`;
  const cacheStatus = reply.headers['cache-status'];
  return `200 ${reply.names.join(', ')}   (${cacheStatus ? `Cache-Status: ${cacheStatus}` : 'live'})`;
}

/** So that kubectl works offline at its first try. Every version of it falls back to this plain form of discovery. */
async function warmForKubectl({ node: client }: Rig): Promise<void> {
  const { groups } = (await client.get('/apis')).object;
  for (const { versions } of groups) for (const { groupVersion } of versions) await client.get(`/apis/${groupVersion}`);
  for (const path of ['/version', '/api', '/api/v1', '/api/v1/namespaces/default/pods']) await client.get(path);
}

async function tellTheStory(rig: Rig): Promise<void> {
  const show = async (path: string) => result(`GET ${path} -> ${describe(await rig.node.get(path))}`);

  console.log(`holdfast serve is running at ${rig.hub.url}, in front of a small built-in API server.`);
  step('1. The link is up. The node lists its pods through the hub, which records the answer.');
  await show(PODS);
  await warmForKubectl(rig);

  step('2. The link is cut. The hub answers from its cache.');
  await rig.offline();
  await show(PODS);

  step('3. The hub is killed with SIGKILL and started again, still with no link. It answers from disk.');
  const killed = rig.hub.pid;
  await rig.reboot();
  result(`process ${killed} is gone; process ${rig.hub.pid} has taken over`);
  await show(PODS);

  step('4. What the hub never saw is an error, never an empty list.');
  await show('/api/v1/configmaps');
}

async function printCommands({ dir, hub, nodeKeys }: Rig): Promise<void> {
  const [certFile, keyFile] = [join(dir, 'node.crt'), join(dir, 'node.key')];
  await writeFile(certFile, nodeKeys.cert);
  await writeFile(keyFile, nodeKeys.key, { mode: 0o600 });
  const kubeconfig = await writeKubeconfig(join(dir, 'kubeconfig'), {
    server: hub.url,
    caFile: hub.caFile,
    certFile,
    keyFile,
  });
  const curl = ['curl', '-i', '--cacert', hub.caFile, '--cert', certFile, '--key', keyFile, hub.url + PODS];
  step('Try it by hand, in another terminal:');
  result(`export KUBECONFIG=${shellQuoted(kubeconfig)}`);
  result('kubectl get pods');
  result('kubectl get configmaps   # fails until it has been asked once with the link up');
  result(curl.map(shellQuoted).join(' '));
  result(`curl ${hub.adminUrl}/v1/status`);
}

async function toggleOnEnter(rig: Rig): Promise<void> {
  const prompt = () =>
    step(
      `The link is ${rig.link.mode === 'up' ? 'UP. Enter cuts' : 'DOWN. Enter restores'} it; Ctrl-C stops the demo.`,
    );
  prompt();
  for await (const _line of createInterface({ input: process.stdin })) {
    await (rig.link.mode === 'up' ? rig.offline() : rig.online());
    prompt();
  }
}

const starting = startRig({
  ownPki: true,
  prepare({ api }) {
    api.put(node(NODE_NAME));
    api.put(configMap('prices', { data: { coffee: '3.20' } }));
    for (const name of ['camera', 'checkout', 'sensors']) api.put(pod(name));
  },
});

let stopping = false;
async function stop(failure?: unknown): Promise<void> {
  if (stopping) return;
  stopping = true;
  if (failure) console.error(`The demo failed: ${failure instanceof Error ? failure.message : failure}`);
  // A rig that failed to start has cleaned up after itself.
  const rig = await starting.catch(() => undefined);
  await rig?.close();
  process.exit(failure ? 1 : 0);
}
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => stop());

try {
  const rig = await starting;
  await tellTheStory(rig);
  await printCommands(rig);
  // When stdin closes this returns, and the servers keep the process alive until a signal.
  await toggleOnEnter(rig);
} catch (error) {
  await stop(error);
}
