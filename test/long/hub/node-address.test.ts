import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { brief, from, KUBE_PROXY, PODS, QUICK, versionOf } from '../../fast/hub/harness.js';
import { eventually } from '../../support/eventually.js';
import { node, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

// No machine has these: they are reserved for documentation.
const [OLD, NEW, NEWER] = ['203.0.113.5', '203.0.113.9', '203.0.113.10'];
const NODES = '/api/v1/nodes';
const OWN = `${NODES}?fieldSelector=metadata.name%3Dn1`;
const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const HOSTNAME = { type: 'Hostname', address: 'n1' };
const at = (ip) => [{ type: 'InternalIP', address: ip }, HOSTNAME];
const replacing = (ip) => [...at(ip), { $patch: 'replace' }];
const nodeAt = (ip, name = 'n1', spec = {}) => node(name, { spec, status: { addresses: at(ip) } });
const ipOf = (object) => object.status.addresses[0].address;

test("the node's clients see the address that kubelet reports offline, until the API server has it", async () => {
  const rig = await useRig({ args: [...QUICK, '--endpoint-handover', '10m'] });
  for (const each of [nodeAt(OLD), nodeAt(OLD, 'n2'), pod('web')]) rig.api.put(each);
  const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
  const shown = async () => (await proxy.get(NODES)).object.items.map(ipOf);
  const register = async (object) => expect((await rig.node.post(NODES, object)).status).toBe(503);
  for (const path of [OWN, PODS]) await rig.node.get(path);
  await shown();
  await rig.offline();
  await rig.reboot();

  // kubelet is not told its pods while it would start them with an address that the machine has lost.
  const watch = await rig.node.watch(from(OWN, versionOf(await rig.node.get(OWN))));
  const pods = rig.node.get(PODS).then(({ names }) => [names, watch.events.map(({ object }) => ipOf(object))]);
  await rig.hub.logged({ msg: "the node has lost its address, so pods wait for kubelet's new one" });
  await proxy.post(NODES, nodeAt(NEWER));
  await register(nodeAt(NEWER, 'n2'));
  await sleep(500);
  await register(nodeAt(NEW));
  expect(await pods).toEqual([expect.arrayContaining(['web']), [NEW]]);
  expect(await shown()).toEqual([NEW, OLD]);
  expect(ipOf((await rig.node.get(`${NODES}/n1`)).object)).toBe(NEW);

  // Neither a kubelet that finds no address, nor one whose addresses a cloud provider sets, reports any.
  await register(node('n1', { status: { addresses: [HOSTNAME] } }));
  await register(nodeAt(NEWER, 'n1', { taints: [{ key: 'node.cloudprovider.kubernetes.io/uninitialized' }] }));
  expect((await rig.node.patch(`${NODES}/n1/status`, '{"status":', STRATEGIC)).status).toBe(503);
  await rig.reboot();
  expect(await shown()).toEqual([NEW, OLD]);
  await rig.node.patch(`${NODES}/n1/status`, { status: { addresses: replacing(NEWER) } }, STRATEGIC);
  await eventually(async () => expect(await shown()).toEqual([NEWER, OLD]));

  // kubelet now sees nothing to say about its addresses, so the hub puts them back into its patch.
  await rig.online();
  expect([ipOf(rig.api.get('nodes', 'n1')), await shown()]).toEqual([OLD, [NEWER, OLD]]);
  await rig.node.patch(`${NODES}/n1/status`, { status: { phase: 'Running' } }, STRATEGIC);
  const stored = rig.api.get('nodes', 'n1');
  expect([stored.status.phase, ipOf(stored)]).toEqual(['Running', NEWER]);

  // However long kubelet takes to send its first patch, the correction lasts until then.
  await rig.reboot({ args: [...QUICK, '--endpoint-handover', '1ms'] });
  rig.api.put(nodeAt(OLD));
  await rig.node.post(NODES, nodeAt(NEW));
  await sleep(500);
  await eventually(async () => expect(await shown()).toEqual([NEW, OLD]));
  await rig.node.patch(`${NODES}/n1/status`, { status: { phase: 'Running' } }, STRATEGIC);
  rig.api.put(nodeAt(OLD));
  await eventually(async () => expect(await shown()).toEqual([OLD, OLD]));
  const online = await proxy.watch(from(NODES, versionOf(await proxy.get(NODES))));
  await rig.node.post(NODES, nodeAt(NEW));
  await rig.node.patch(`${NODES}/n1/status`, { status: { phase: 'Pending' } }, STRATEGIC);
  const event = await online.next();
  expect([brief(event), event.object.status.phase, ipOf(event.object)]).toEqual(['MODIFIED n1', 'Pending', OLD]);
});
