import { expect, test } from 'vitest';
import { ok } from '../scenarios/world.js';
import * as calico from './cni/calico.js';
import { CILIUM, ciliumObject, ciliumRules, installCilium, startCilium } from './cni/cilium.js';
import { AGENT, STRATEGIC, useSite } from './cni/site.js';

const RIGHT_KNOWN = { msg: 'checked a right to write offline', allowed: true };
const podStatus = (ip) => ({ status: { podIP: ip, podIPs: [{ ip }, { $patch: 'replace' }] } });

test('Calico with host-local IPAM starts after three days offline, and the verdict tells when it would not', async () => {
  const site = await useSite();
  const { cluster, edge, namespace, nodePath, pods, findingsAre } = site;
  const synced = await calico.installCalico(site);
  await cluster.serviceAccountToken(namespace, 'calico-node', calico.nodeRules(synced));
  const unseenToken = await cluster.serviceAccountToken(namespace, 'calico-cni-plugin', calico.PLUGIN_RULES);
  const agentPod = await site.addPod('calico-node', AGENT);
  await site.addPod('web');

  // Its kubeconfig names the API server.
  await calico.cniAdd(site, edge.direct(edge.client({ token: unseenToken })), 'web', '10.244.7.2');
  await findingsAre('no CniNotUsingHub web', 'unknown CniNotSeen calico-node');

  // With Typha, calico-node starts but Felix lists nothing.
  await calico.startNode(site, await site.inPod(agentPod, 'calico-node/v3.32.1'), '192.0.2.2/24');
  await findingsAre('no CniNotUsingHub web', 'unknown CniNotSeen calico-node');

  const boot = async (nodeIp, podIp) => {
    const agent = await site.inPod(agentPod, 'calico-node/v3.32.1');
    const token = await calico.tokenForPlugin(site, agent);
    await calico.startNode(site, agent, nodeIp);
    const felix = await calico.startFelix(site, agent, synced);
    const plugin = edge.client({ token, headers: { 'user-agent': 'calico/v3.32.1' } });
    await calico.cniDel(site, plugin, 'web');
    await calico.cniAdd(site, plugin, 'web', podIp);
    await edge.node.patch(`${pods}/web/status`, podStatus(podIp), STRATEGIC);
    const shown = await felix.until(
      ({ object }) => object.metadata.namespace === namespace && object.status.podIP === podIp,
    );
    return { agent, plugin, version: shown.at(-1).object.metadata.resourceVersion };
  };
  const first = await boot('192.0.2.1/24', '10.244.7.3');
  // The token is renewed, and the new one has not been used when the link goes.
  await edge.hub.reviewed(await calico.tokenForPlugin(site, first.agent));
  await edge.hub.logged({ ...RIGHT_KNOWN, resource: 'nodes', verb: 'update' });
  await findingsAre();

  await site.rebootOffline();
  await findingsAre();
  const { agent, plugin, version } = await boot('192.0.2.9/24', '10.244.7.4');
  // Felix skips an update whose version it has.
  expect(version).not.toBe(first.version);
  // A second start's update carries the first one's pending condition back.
  await calico.startNode(site, agent, '192.0.2.10/24');
  await findingsAre();
  const handle = calico.calicoObject('IPAMHandle', 'web');
  expect((await plugin.post(`${calico.CALICO}/ipamhandles`, handle)).status).toBe(503);

  await site.delivered();
  const [node, pod] = await Promise.all([nodePath, `${pods}/web`].map((path) => ok(edge.direct(plugin).get(path))));
  expect(node.metadata).toMatchObject({ annotations: { [calico.NODE_IP]: '192.0.2.10/24' }, labels: { site: 'a' } });
  expect(node.status.conditions.map(({ message }) => message)).toContain('192.0.2.10/24');
  expect(pod.metadata.annotations[calico.POD_IP]).toBe('10.244.7.4/32');

  await ok(plugin.post(`${calico.CALICO}/ipamhandles`, handle));
  await findingsAre('no IpamNeedsServer calico-node');
});

test("Cilium's agent starts after three days offline, and the verdict does not say no", async () => {
  const site = await useSite();
  const { cluster, namespace, nodeName, findingsAre } = site;
  const custom = await installCilium(site);
  await cluster.serviceAccountToken(namespace, 'cilium', ciliumRules(custom));
  const agentPod = await site.addPod('cilium', AGENT);
  await findingsAre('unknown CniNotSeen cilium');

  const agent = await site.inPod(agentPod, 'cilium-agent/1.18');
  await startCilium(site, agent, custom, 'first');
  await findingsAre();
  // The agent keeps trying these in the background, which the hub cannot see.
  const endpoints = `${CILIUM}/namespaces/${namespace}/ciliumendpoints`;
  await ok(agent.post(`${CILIUM}/ciliumidentities`, ciliumObject('CiliumIdentity', '4711')));
  await ok(agent.post(endpoints, ciliumObject('CiliumEndpoint', 'web')));
  expect((await agent.get('/readyz')).status).toBe(200);
  await findingsAre('unknown ReadNotCached cilium', 'unknown WriteNeedsServer cilium');

  await site.rebootOffline();
  const restarted = await site.inPod(agentPod, 'cilium-agent/1.18');
  await startCilium(site, restarted, custom, 'second');
  expect((await restarted.get(`${CILIUM}/ciliumidentities`)).names).toEqual(['4711']);

  await site.delivered();
  expect((await cluster.request('GET', `${CILIUM}/ciliumnodes/${nodeName}`)).spec).toEqual({ bootid: 'second' });
});
