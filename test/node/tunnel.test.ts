import { createHash, randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { startHoldfastCloud, TUNNELLED } from '../support/lab/holdfast-cloud.js';
import { EDGE_ADDRESS } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import type { Service } from '../support/lab/service.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab(TUNNELLED);
let cloud: Service;

type Protocol = 'WebSocket' | 'SPDY';
const over = (protocol: Protocol) => ({
  KUBECTL_REMOTE_COMMAND_WEBSOCKETS: `${protocol === 'WebSocket'}`,
  KUBECTL_PORT_FORWARD_WEBSOCKETS: `${protocol === 'WebSocket'}`,
});
const sha256 = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');
const tunnelWorks = () => eventually(() => lab().kubectl(['exec', 'web', '--', 'true']), { timeoutMs: 60_000 });

function follow(args: string[], env?: NodeJS.ProcessEnv) {
  const child = lab().spawnKubectl(args, env);
  const running = { child, output: '' };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (part) => (running.output += part));
  onTestFinished(() => lab().cloud.signal(child, 'SIGKILL'));
  return running;
}

async function logsAreFollowed() {
  const logs = follow(['logs', '--follow', 'web']);
  await eventually(() => logs.output.includes('started'));
  const line = randomBytes(8).toString('hex');
  await lab().containers.exec('web', ['sh', '-c', `echo ${line} >/proc/1/fd/1`]);
  await eventually(() => logs.output.includes(line));
  return logs;
}

async function execTakesStdin(protocol: Protocol) {
  const input = randomBytes(20e6);
  const output = await lab().kubectl(['exec', '-i', 'web', '--', 'sha256sum'], { input, env: over(protocol) });
  expect(output).toBe(`${sha256(input)}  -\n`);
}

async function filesAreCopied() {
  const [sent, back, content] = [join(lab().dir, 'sent'), join(lab().dir, 'back'), randomBytes(3e6)];
  await writeFile(sent, content);
  await lab().kubectl(['cp', sent, 'web:/www/file']);
  await lab().kubectl(['cp', 'web:/www/file', back]);
  expect(sha256(await readFile(back))).toBe(sha256(content));
}

async function portIsForwarded(protocol: Protocol) {
  const forward = follow(['port-forward', '--address=127.0.0.1', 'web', ':80'], over(protocol));
  await eventually(() => forward.output.includes('Forwarding from'));
  const [address] = /127\.0\.0\.1:\d+/.exec(forward.output) ?? [];
  expect(await lab().cloud.run(['busybox', 'wget', '-qO-', `http://${address}/`])).toBe('hello\n');
}

async function everythingWorks() {
  await logsAreFollowed();
  await filesAreCopied();
  for (const protocol of ['WebSocket', 'SPDY'] as const) {
    await execTakesStdin(protocol);
    await portIsForwarded(protocol);
  }
}

beforeAll(async () => {
  await lab().rejectCloudToNode();
  cloud = await startHoldfastCloud(lab());
  const script = 'mkdir -p /www; echo hello >/www/index.html; echo started; exec httpd -f -h /www';
  await lab().apply(labPod('web', ['sh', '-c', script]));
  await lab().waitUntilReady('pod/web');
  await tunnelWorks();
});

test('logs, exec, cp and port-forward reach a node that the cloud cannot dial', async () => {
  await expect(lab().cloud.run(['busybox', 'nc', EDGE_ADDRESS, '10250'])).rejects.toThrow(/refused/);
  await everythingWorks();
  const { tunnels } = JSON.parse(await lab().edge.hub.admin('/v1/status'));
  expect(tunnels).toMatchObject([{ server: '10.77.0.1:10262', state: 'up', connects: 1 }]);
});

test('a crash of holdfast cloud ends open sessions, and then everything works again', async () => {
  const logs = await logsAreFollowed();
  await cloud.kill();
  await eventually(() => logs.child.exitCode !== null);
  await tunnelWorks();
  await everythingWorks();
});

test('while the hub is down kubectl names the node, and then everything works again', async () => {
  const logs = await logsAreFollowed();
  await lab().edge.hub.stop('SIGKILL');
  await eventually(() => logs.child.exitCode !== null);
  await expect(lab().kubectl(['exec', 'web', '--', 'true'])).rejects.toThrow(/tunnel to node edge-1 has been down/);
  lab().edge.hub.start();
  await tunnelWorks();
  await everythingWorks();
});

test('after a power cut, which closes nothing, the new tunnel replaces the old', async () => {
  await lab().reboot();
  await lab().containers.waitUntilRunning('web');
  await tunnelWorks();
  await execTakesStdin('WebSocket');
});
