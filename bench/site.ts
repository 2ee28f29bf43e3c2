import { execFileSync } from 'node:child_process';
import { randomUUID, X509Certificate } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import { POOL_LABEL } from '../src/filters/filter.js';
import { keyIdOf } from '../src/pki/pem.js';
import { Lan } from '../src/site/lan/lan.js';
import { KEY_ANNOTATION, readMember } from '../src/site/member.js';
import { eventually } from '../test/support/eventually.js';
import { node, pod } from '../test/support/fake/objects.js';
import { type Hub, startHub } from '../test/support/hub.js';
import { createAuthority, issueCertificate } from '../test/support/real/authority.js';
import { type SiteRig, startSite } from '../test/support/site-rig.js';
import { quantile } from './report/figure.js';
import { Usage } from './subjects/usage.js';

const SLICES = '/apis/discovery.k8s.io/v1/endpointslices';
const MOVES = 20;
const LONE_HUBS = 2;
const PODS = 10;
const SETTLE_MS = 40_000;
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

/** Fills the site up with the hub's own site code, all in this process. These members talk to the whole hubs alone. */
async function addMembers({ api, port, nodes }: SiteRig, size: number, lans: Lan[]): Promise<void> {
  const authority = await createAuthority();
  for (let at = nodes.length; at < size; at++) {
    const [name, address] = [`n${at + 1}`, `127.0.0.${11 + at}`];
    const pair = await issueCertificate(authority, { commonName: name, hosts: [name] });
    const leaf = new X509Certificate(pair.cert);
    const metadata = { labels: { [POOL_LABEL]: 'shop' }, annotations: { [KEY_ANNOTATION]: keyIdOf(leaf) } };
    api.put(node(name, { metadata, status: { addresses: [{ type: 'InternalIP', address }] } }));
    const lan = new Lan({ host: address, port }, { info() {}, warn() {} });
    lans.push(lan);
    lan.port.useKey({ ...pair, leaf });
    const pods = Array.from({ length: PODS }, (_, pod) => [
      randomUUID(),
      { ips: [`10.244.${at + 1}.${pod + 2}`], ready: true },
    ]);
    lan.site.say({ online: true, reported: true, addresses: [address], pods: Object.fromEntries(pods) });
    await lan.start();
    const known = [...nodes.map((one) => one.name), name];
    const members = known.map((one) => readMember('json', Buffer.from(JSON.stringify(api.get('nodes', one)))));
    lan.site.setMembers(name, members);
  }
  const met = () => lans.every(({ site }) => site.statement.hears.length === nodes.length);
  await eventually(met, { timeoutMs: 120_000, what: 'all to meet the whole hubs' });
}

/** Beside the site run a few hubs of the same nodes, without the flag. */
async function idle(size: number, processes: number): Promise<void> {
  const site = await startSite({ size: Math.min(size, processes) });
  const lans: Lan[] = [];
  const lone: Hub[] = [];
  try {
    const kubeconfigs = site.nodes.slice(0, LONE_HUBS).map(({ name }) => join(site.dir, `${name}.conf`));
    await Promise.all(kubeconfigs.map(async (kubeconfig) => lone.push(await startHub({ kubeconfig }))));
    for (const hub of lone) await hub.status();
    await addMembers(site, size, lans);
    await sleep(SETTLE_MS);
    const groups = { 'in the site': site.nodes.map(({ hub }) => hub), alone: lone };
    const usages = Object.values(groups).map((hubs) => hubs.map(({ pid }) => new Usage(Number(pid))));
    const [bytes, cpu] = [lanBytes(site.port), usages.map((group) => group.map(({ cpuMs }) => cpuMs))];
    await sleep(IDLE_SECONDS * 1000);
    const pairsOf = (count: number) => (count * (count - 1)) / 2;
    const ofOnePair = (lanBytes(site.port) - bytes) / IDLE_SECONDS / (pairsOf(size) - pairsOf(lans.length));
    report('LAN bytes between two idle hubs', `${Math.round(ofOnePair)} a second`);
    report(`So, between all ${size}`, `${Math.round(ofOnePair * pairsOf(size))} a second`);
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
    for (const lan of lans) lan.stop();
    await Promise.all(lone.map((hub) => hub.close()));
    await site.close();
  }
}

const { hubs, processes, only } = new Command('bench:site')
  .option('--hubs <count>', 'the size of the idle site', Number, 50)
  .option('--processes <count>', 'how many of those are whole hubs, which are the ones measured', Number, 2)
  .option('--only <part>', '"latency" or "idle"')
  .parse()
  .opts();
if (only !== 'idle') await latency();
if (only !== 'latency') await idle(hubs, processes);
