import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import { pod } from '../test/support/fake/objects.js';
import { type Hub, startHub } from '../test/support/hub.js';
import { startSite } from '../test/support/site-rig.js';
import { quantile } from './report/figure.js';
import { Usage } from './subjects/usage.js';

const SLICES = '/apis/discovery.k8s.io/v1/endpointslices';
const MOVES = 20;
const LONE_HUBS = 5;
const SETTLE_MS = 60_000;
const IDLE_SECONDS = 30;
// Ethernet, IPv4, and TCP with timestamps.
const HEADER_BYTES = 66;

const report = (what: string, figure: string) => console.log(`${what.padEnd(56)}${figure}`);
const spread = (values: number[], unit: string) =>
  `median ${quantile(values, 0.5).toFixed(1)}, most ${Math.max(...values).toFixed(1)} ${unit}`;

/** From kubelet's patch on one node to the event on another, and from a hub's death to the end of its endpoint. */
async function latency(): Promise<void> {
  const site = await startSite({ size: 2, args: ['--idle-probe-interval=1s'] });
  try {
    const [near, far] = site.nodes;
    const { uid } = site.api.put(pod('db', { spec: { nodeName: far.name } })).metadata;
    site.api.put({
      ...{ apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', addressType: 'IPv4' },
      metadata: { name: 'db', namespace: 'default' },
      endpoints: [{ addresses: ['10.244.2.2'], nodeName: far.name, targetRef: { kind: 'Pod', uid } }],
    });
    await far.kubelet.get(`/api/v1/pods?fieldSelector=spec.nodeName%3D${far.name}`);
    await near.kubelet.get(SLICES);
    await Promise.all(site.nodes.map((one) => one.offline()));
    const watch = await near.kubelet.watch(`${SLICES}?watch=1`);
    const headers = { 'content-type': 'application/strategic-merge-patch+json' };
    const times: number[] = [];
    for (let move = 0; move < MOVES; move++) {
      const ip = `10.244.2.${10 + move}`;
      const status = { podIPs: [{ ip }], conditions: [{ type: 'Ready', status: 'True' }] };
      await sleep(1000 + Math.random() * 250);
      const startedMs = performance.now();
      await far.kubelet.patch('/api/v1/namespaces/default/pods/db/status', { status }, { headers });
      await watch.until(({ object }) => object.endpoints[0].addresses[0] === ip);
      times.push(performance.now() - startedMs);
    }
    report("A pod's new address reaches a neighbour's watch", spread(times, 'ms'));
    const killedMs = performance.now();
    await far.kill();
    await watch.until(({ object }) => !object.endpoints[0].conditions.ready);
    report("A dead neighbour's endpoint is withdrawn", `${((performance.now() - killedMs) / 1000).toFixed(1)} s`);
  } finally {
    await site.close();
  }
}

/** What the kernel has sent on all the connections to this port, in both directions. */
function lanBytes(port: number): number {
  const sockets = execFileSync('ss', ['-tinH', `sport = :${port} or dport = :${port}`], { maxBuffer: 1e8 }).toString();
  const sum = (field: string) =>
    Array.from(sockets.matchAll(new RegExp(` ${field}:(\\d+)`, 'g'))).reduce(
      (all, [, count]) => all + Number(count),
      0,
    );
  return sum('bytes_sent') + HEADER_BYTES * sum('segs_out');
}

/** Beside the site run a few hubs of the same nodes, without the flag. */
async function idle(size: number): Promise<void> {
  const site = await startSite({ size });
  const lone: Hub[] = [];
  try {
    const kubeconfigs = site.nodes.slice(0, LONE_HUBS).map(({ name }) => join(site.dir, `${name}.conf`));
    await Promise.all(kubeconfigs.map(async (kubeconfig) => lone.push(await startHub({ kubeconfig }))));
    for (const hub of lone) await hub.status();
    await sleep(SETTLE_MS);
    const groups = { 'in the site': site.nodes.map(({ hub }) => hub), alone: lone };
    const usages = Object.values(groups).map((hubs) => hubs.map(({ pid }) => new Usage(Number(pid))));
    const [bytes, cpu] = [lanBytes(site.port), usages.map((group) => group.map(({ cpuMs }) => cpuMs))];
    await sleep(IDLE_SECONDS * 1000);
    report(
      `${size} hubs, idle: LAN bytes of all`,
      `${Math.round((lanBytes(site.port) - bytes) / IDLE_SECONDS)} a second`,
    );
    for (const [at, name] of Object.keys(groups).entries()) {
      const cpuMs = usages[at].map(({ cpuMs }, hub) => (cpuMs - cpu[at][hub]) / IDLE_SECONDS);
      report(
        `A hub ${name}: memory`,
        spread(
          usages[at].map((one) => one.residentMiB),
          'MiB',
        ),
      );
      report(`A hub ${name}: processor`, spread(cpuMs, 'ms a second'));
    }
    const cutOffs = site.nodes.flatMap(({ hub }) => hub.logs.filter(({ msg }) => msg === 'cut a neighbour off'));
    report('Neighbours that were cut off', `${cutOffs.length}`);
  } finally {
    await Promise.all(lone.map((hub) => hub.close()));
    await site.close();
  }
}

const { hubs, only } = new Command('bench:site')
  .option('--hubs <count>', 'the size of the idle site', Number, 50)
  .option('--only <part>', '"latency" or "idle"')
  .parse()
  .opts();
if (only !== 'idle') await latency();
if (only !== 'latency') await idle(hubs);
