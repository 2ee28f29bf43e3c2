import { once } from 'node:events';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { availableParallelism, cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, Option } from 'commander';
import { pino } from 'pino';
import { TunnelClient } from '../src/tunnel/tunnel-client.js';
import { eventually } from '../test/support/eventually.js';
import { node, pod, startFakeApiServer } from '../test/support/fake/server.js';
import { HOLDFAST_BIN, startHub } from '../test/support/hub.js';
import { startHoldfastCloud, TUNNELLED } from '../test/support/lab/holdfast-cloud.js';
import { type Lab, startLab } from '../test/support/lab/lab.js';
import { labPod } from '../test/support/lab/pods.js';
import { writeKubeconfig } from '../test/support/pki.js';
import { writeKeyPair } from '../test/support/real/control-plane.js';
import { Daemon } from '../test/support/real/processes.js';
import { quantile } from './report/figure.js';
import { Usage } from './subjects/usage.js';

const SAMPLES = 5;
const NODES = 1000;
const PODS_PER_NODE = 10;
const EXEC_BYTES = 200e6;
const SLOW_EXEC_BYTES = 25e6;
const STALLED_BYTES = 100e6;

const cleanUps: (() => unknown)[] = [];
const report = (what: string, figure: string) => console.log(`${what.padEnd(56)}${figure}`);

const residentMiB = (pid: number | undefined) => Math.round(new Usage(Number(pid)).residentMiB);

/** MB/s of one `kubectl exec`, its start included. */
async function execRate(lab: Lab, direction: 'from' | 'to', bytes: number): Promise<number> {
  const kubectl = direction === 'from' ? ['--', 'head', '-c', `${bytes}`, '/dev/zero'] : ['-i', '--', 'wc', '-c'];
  const input = Buffer.alloc(direction === 'to' ? bytes : 0);
  const startedMs = performance.now();
  const child = lab.spawnKubectl(['exec', 'pump', ...kubectl]);
  let carried = 0;
  child.stdout.on('data', (part: Buffer) => (carried += direction === 'from' ? part.length : Number(`${part}`)));
  child.stdin.end(input);
  await once(child, 'close');
  if (carried !== bytes) throw new Error(`kubectl exec carried ${carried} of ${bytes} bytes`);
  return bytes / 1000 / (performance.now() - startedMs);
}

/** Two real clusters, alike but for the egress selector, measured in turns. */
async function throughput(): Promise<void> {
  const labs = [];
  for (const options of [{}, TUNNELLED]) {
    const lab = await startLab(options);
    cleanUps.push(() => lab.stop());
    if (options === TUNNELLED) await lab.rejectCloudToNode().then(() => startHoldfastCloud(lab));
    await lab.apply(labPod('pump', ['sleep', '9999']));
    await lab.waitUntilReady('pod/pump');
    await eventually(() => lab.kubectl(['exec', 'pump', '--', 'true']), { timeoutMs: 60_000 });
    labs.push(lab);
  }
  for (const link of ['no limit', '100mbit']) {
    const shape = [
      'tc',
      'qdisc',
      'add',
      'dev',
      'eth0',
      'root',
      'tbf',
      'rate',
      link,
      'burst',
      '128k',
      'latency',
      '50ms',
    ];
    if (link !== 'no limit') for (const lab of labs) await Promise.all([lab.cloud.run(shape), lab.edge.run(shape)]);
    for (const direction of ['from', 'to'] as const) {
      const rates = labs.map((): number[] => []);
      const bytes = link === 'no limit' ? EXEC_BYTES : SLOW_EXEC_BYTES;
      for (let sample = 0; sample < SAMPLES; sample++) {
        for (const [i, lab] of labs.entries()) rates[i]?.push(await execRate(lab, direction, bytes));
      }
      const [direct = 0, tunnel = 0] = rates.map((each) => quantile(each, 0.5));
      const figure = `${tunnel.toFixed(1)} of ${direct.toFixed(1)} MB/s: ${(tunnel / direct).toFixed(2)}`;
      report(`kubectl exec ${direction} a pod, ${link}: tunnel of direct`, figure);
    }
  }
}

/** The built `holdfast cloud`, a fake API server, and a kubelet that echoes or, when sent "log", sends a long log. */
async function stage(nodeCount: number) {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-bench-'));
  const api = await startFakeApiServer();
  for (let i = 0; i < nodeCount; i++) {
    api.put(node(`edge-${i}`));
    for (let j = 0; j < PODS_PER_NODE; j++) {
      const tolerations = ['not-ready', 'unreachable'].map((name) => ({
        key: `node.kubernetes.io/${name}`,
        operator: 'Exists',
        effect: 'NoExecute',
        tolerationSeconds: 300,
      }));
      api.put(pod(`pod-${i}-${j}`, { spec: { nodeName: `edge-${i}`, tolerations } }));
    }
  }
  const server = createServer((socket) => {
    socket.on('error', () => {});
    socket.on('data', (asked) => socket.write(`${asked}` === 'log' ? Buffer.alloc(STALLED_BYTES) : asked));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const kubelet = { host: '127.0.0.1', port: (server.address() as AddressInfo).port };

  const access = { server: api.url, ca: api.ca.cert };
  await writeKubeconfig(`${dir}/cloud.conf`, { ...access, token: api.auth.addToken('holdfast-cloud') });
  await writeKeyPair(dir, 'tunnel', await api.ca.server());
  const listening = async () => /"tunnelPort":(\d+)/.exec(await readFile(`${dir}/log`, 'utf8'))?.[1];
  const flags = [
    `--kubeconfig=${dir}/cloud.conf`,
    '--tunnel-listen=127.0.0.1:0',
    `--egress-socket=${dir}/egress.sock`,
    `--tls-cert-file=${dir}/tunnel.crt`,
    `--tls-private-key-file=${dir}/tunnel.key`,
    `--kubelet-port=${kubelet.port}`,
  ];
  const cloud = new Daemon([process.execPath, HOLDFAST_BIN, 'cloud', ...flags], `${dir}/log`, listening);
  cleanUps.push(() => Promise.all([cloud.stop(), server.close(), api.close(), rm(dir, { recursive: true })]));
  await cloud.start();
  await eventually(() => api.watches(() => true).length === 2, { timeoutMs: 120_000 });

  const open = async (name: string): Promise<Socket> => {
    const socket = connect(`${dir}/egress.sock`);
    cleanUps.push(() => socket.destroy());
    const reply = await exchange(socket, `CONNECT ${name}:${kubelet.port} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n`);
    if (!reply.startsWith('HTTP/1.1 200')) throw new Error(reply);
    return socket;
  };
  return { dir, api, access, cloud, kubelet, open, tunnelPort: Number(await listening()) };
}

async function exchange(socket: Socket, text: string): Promise<string> {
  socket.resume().write(text);
  const [reply] = await once(socket, 'data');
  socket.pause();
  return `${reply}`;
}

async function stall(): Promise<void> {
  const { dir, api, access, cloud, kubelet, open, tunnelPort } = await stage(1);
  const hub = await startHub({
    kubeconfig: await writeKubeconfig(`${dir}/kubelet.conf`, { ...access, ...(await api.ca.node('edge-0')) }),
    args: [`--tunnel-server=127.0.0.1:${tunnelPort}`, `--kubelet-address=127.0.0.1:${kubelet.port}`],
  });
  cleanUps.push(() => hub.close());
  await eventually(async () => (await hub.status()).tunnels[0].state === 'up');
  const [log, exec] = [await open('edge-0'), await open('edge-0')];
  const memory = () => [hub.pid, cloud.pid].map(residentMiB);
  const before = memory();
  log.write('log');
  let slowestMs = 0;
  for (let echo = 0; echo < 500; echo++) {
    const startedMs = performance.now();
    await exchange(exec, 'x');
    slowestMs = Math.max(slowestMs, performance.now() - startedMs);
    await sleep(10);
  }
  const after = memory();
  report('slowest of 500 echoes beside a stalled 100 MB log', `${slowestMs.toFixed(1)} ms`);
  report('memory before and after', `hub ${before[0]}, ${after[0]} MiB; cloud ${before[1]}, ${after[1]} MiB`);
}

async function scale(): Promise<void> {
  const { api, cloud, kubelet, open, tunnelPort } = await stage(NODES);
  const before = residentMiB(cloud.pid);
  const pairs = await Promise.all(Array.from({ length: NODES }, (_, i) => api.ca.node(`edge-${i}`)));
  const shared = { server: { host: '127.0.0.1', port: tunnelPort }, kubelet, log: pino({ level: 'silent' }) };
  const hubs = pairs.map(
    (certificate) => new TunnelClient({ ...shared, identity: () => ({ ca: api.ca.cert, certificate }) }),
  );
  cleanUps.push(...hubs.map((hub) => () => hub.stop()));
  await eventually(() => hubs.every((hub) => hub.status.state === 'up'), { timeoutMs: 120_000 });
  for (let i = 0; i < NODES; i++) await exchange(await open(`edge-${i}`), 'x');
  const [now, peak] = [residentMiB(cloud.pid), Math.round(new Usage(Number(cloud.pid)).peakResidentMiB)];
  report(`holdfast cloud with ${NODES} Nodes and ${NODES * PODS_PER_NODE} pods`, `${before} MiB`);
  report('and with each node connected, one stream open', `${now} MiB, at most ${peak}`);
}

const PARTS = { throughput, stall, scale };
const { only } = new Command('npm run bench:tunnel --')
  .description('Measures the tunnel. The throughput part needs what the node tier needs. See docs/cloud.md.')
  .addOption(new Option('--only <parts...>', 'the parts to run').choices(Object.keys(PARTS)))
  .parse()
  .opts<{ only?: string[] }>();

console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}`);
for (const [name, part] of Object.entries(PARTS)) {
  if (only && !only.includes(name)) continue;
  try {
    await part();
  } finally {
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  }
}
