import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { from, QUICK, SLICES, slice, versionOf } from '../../fast/hub/harness.js';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { type SiteNode, type SiteRig, startSite } from '../../support/site-rig.js';

const KEY = 'holdfast/site-key';
const PUBLIC_IP = 'flannel.alpha.coreos.com/public-ip';
const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const status = (ip, ready = 'True') => ({
  podIP: ip,
  podIPs: [{ ip }],
  conditions: [{ type: 'Ready', status: ready }],
});
const podsOf = ({ kubelet, name }: SiteNode) => kubelet.get(`/api/v1/pods?fieldSelector=spec.nodeName%3D${name}`);
const report = ({ kubelet, name }: SiteNode, ip, ready?) =>
  kubelet.patch(`/api/v1/namespaces/default/pods/web-${name}/status`, { status: status(ip, ready) }, STRATEGIC);
const readyIn = ({ endpoints }) => endpoints.flatMap((one) => (one.conditions.ready ? one.addresses : []));
const shows = ({ kubelet }: SiteNode, ...ready: string[]) =>
  eventually(async () => expect(readyIn((await kubelet.get(SLICES)).object.items[0])).toEqual(ready));

let site: SiteRig;
let n1: SiteNode;
let n2: SiteNode;
let n3: SiteNode;

/** The slice as the control plane would write it. */
function cloudSays(...ready: boolean[]) {
  const endpoints = site.nodes.map(({ name }, at) => ({
    addresses: [`10.244.${at + 1}.5`],
    conditions: { ready: ready[at] },
    nodeName: name,
    targetRef: { kind: 'Pod', uid: site.api.get('pods', `web-${name}`)?.metadata.uid },
  }));
  site.api.put(slice('web', endpoints));
}

beforeAll(async () => {
  site = await startSite({ args: [...QUICK, '--endpoint-handover=1ms'] });
  [n1, n2, n3] = site.nodes;
  for (const [at, { name }] of site.nodes.entries())
    site.api.put(pod(`web-${name}`, { spec: { nodeName: name }, status: status(`10.244.${at + 1}.5`) }));
  cloudSays(true, true, true);
  for (const one of site.nodes) {
    await podsOf(one);
    for (const path of [SLICES, '/api/v1/nodes', `/api/v1/nodes/${one.name}`]) await one.kubelet.get(path);
  }
  return site.close;
});

// Each test goes on from where the last one left the site.

test('hubs of one pool meet, and status and metrics show each neighbour', async () => {
  await eventually(async () =>
    expect(await n1.neighbours()).toMatchObject([
      { name: 'n2', state: 'up', address: '127.0.0.12', online: true, readyPods: 1 },
      { name: 'n3', state: 'up', address: '127.0.0.13', online: true, readyPods: 1 },
    ]),
  );
  const { stdout } = await runHoldfast(['status', `--root-dir=${n1.hub.rootDir}`]);
  expect(stdout).toMatch(/NEIGHBOUR.*\nn2 +127\.0\.0\.12 +up +up +1/);
  expect(await (await n1.hub.admin('/metrics')).text()).toContain(
    'holdfast_site_neighbour_state{neighbour="n3",state="up"} 1',
  );
});

test('the site goes on using the pods of a node whose link alone is down', async () => {
  await n2.offline();
  cloudSays(true, false, false);
  await shows(n1, '10.244.1.5', '10.244.2.5');
  await n2.online();
  await shows(n1, '10.244.1.5');
  cloudSays(true, true, true);
  for (const one of site.nodes) await shows(one, '10.244.1.5', '10.244.2.5', '10.244.3.5');
});

test('after a power cut with no link, hubs that have all moved find each other and mend endpoints and Nodes', async () => {
  const token = site.api.auth.issueToken('kube-flannel/flannel');
  const annotate = (ip) =>
    n2.kubelet
      .with({ cert: undefined, key: undefined, token })
      .patch('/api/v1/nodes/n2/status', { metadata: { annotations: { [PUBLIC_IP]: ip } } }, STRATEGIC);
  const flannel = n2.kubelet.with({ cert: undefined, key: undefined, token });
  await eventually(async () => (await flannel.get('/api/v1/nodes/n2')).status === 200);
  await eventually(async () => (await annotate(n2.address)).status === 200);
  await Promise.all(site.nodes.map((one) => one.offline()));
  await eventually(async () => (await annotate(n2.address)).status === 202);
  for (const one of site.nodes) {
    await one.hub.stop();
    await one.kill();
    await writeFile(join(one.hub.rootDir, 'site-boot'), 'an earlier boot');
  }

  // The cached addresses of neighbours that have not been heard may be anyone's.
  await n1.start('127.0.0.21');
  await shows(n1, '10.244.1.5');
  await n2.start('127.0.0.11');
  await Promise.all([n1.hears('n2'), n2.hears('n1')]);
  await eventually(async () => expect((await n2.hub.status()).site.neighbours[0].address).toBe('127.0.0.21'));
  await shows(n1, '10.244.1.5');

  const watchOf = async (path) => n1.kubelet.watch(from(path, versionOf(await n1.kubelet.get(path))));
  const slices = await watchOf(SLICES);
  await report(n2, '10.244.2.9');
  await slices.until(({ type, object }) => type === 'MODIFIED' && readyIn(object).includes('10.244.2.9'));
  await report(n2, '10.244.2.9', 'False');
  await slices.until(({ type, object }) => type === 'MODIFIED' && !readyIn(object).includes('10.244.2.9'));

  const addresses = [{ type: 'InternalIP', address: '127.0.0.11' }];
  const nodes = await watchOf('/api/v1/nodes');
  await n2.kubelet.patch('/api/v1/nodes/n2/status', { status: { addresses } }, STRATEGIC);
  expect((await annotate('127.0.0.11')).status).toBe(202);
  await nodes.until(
    ({ object: { metadata, status } }) =>
      metadata.annotations[PUBLIC_IP] === '127.0.0.11' && status.addresses[0].address === '127.0.0.11',
  );
});

test('a hub that is started without the flag takes its key off its Node, and is no longer a neighbour', async () => {
  expect(site.api.get('nodes', 'n3')?.metadata.annotations?.[KEY]).toMatch(/^[\da-f]{64}$/);
  await Promise.all([n1.online(), n3.link.up()]);
  await n3.hub.start({ args: [] });
  await eventually(async () => expect(await n1.neighbours()).toMatchObject([{ name: 'n2' }]));
  expect((await n3.hub.status()).site).toBeUndefined();
});
