import { createHash } from 'node:crypto';
import { readFile, rm } from 'node:fs/promises';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { coreDns, deployed, kubeProxy } from '../support/lab/add-ons.js';
import type { Edge } from '../support/lab/edge.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

// The tests are one story, and run in order.

const SEED = process.env.HOLDFAST_TEST_SEED ?? '1';
const NODES = ['edge-1', 'edge-2', 'edge-3'];
/** From .2, .3 and .4. So one node's old address leads to another node, and the other two lead nowhere. */
const NEW_ADDRESSES = ['10.77.0.3', '10.77.0.57', '10.77.0.240'];
const ANSWERS = '/var/lib/answers';
const PINNED = '10.244.250.1';

const lab = useLab({
  edges: NODES.length,
  flannel: true,
  hub: { args: ['--site-address=:10269', '--max-reconnect-interval=1s', '--endpoint-handover=5s'] },
  // The cloud gives a silent node up after 15 s, and evicts nothing however long the story takes.
  kubeletConfig: { nodeLeaseDurationSeconds: 8 },
  controllerManagerArgs: ['--node-monitor-period=1s', '--node-monitor-grace-period=15s'],
  apiServerArgs: ['--default-unreachable-toleration-seconds=86400', '--default-not-ready-toleration-seconds=86400'],
});

const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 240_000, intervalMs: 500 });
const secondsSince = (startMs: number) => ((performance.now() - startMs) / 1000).toFixed(1);
const draw = (edge: Edge) => createHash('sha256').update(`${SEED} ${edge.name}`).digest().readUInt32BE();
const inSeededOrder = () => lab().edges.toSorted((a, b) => draw(a) - draw(b));

/**
 * A pod and a Service, both named like their node. The pod answers with its name and address. It also keeps calling the
 * other Services by name, and leaves the last answer of each on the node's disk, which the test can read at no cost.
 */
function web(node: string) {
  const calls = NODES.filter((other) => other !== node).map(
    (other) =>
      `while sleep 0.5; do timeout 2 wget -qO /a/.${other} http://${other} && mv /a/.${other} /a/${other}; done &`,
  );
  const script = `echo ${node} $(hostname -i) >/tmp/index.html; ${calls.join(' ')} exec httpd -f -h /tmp`;
  return [
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: node },
      spec: { selector: { app: node }, ports: [{ port: 80 }] },
    },
    labPod(node, ['sh', '-c', script], {
      container: {
        readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1, timeoutSeconds: 5 },
        volumeMounts: [{ name: 'a', mountPath: '/a' }],
      },
      spec: { nodeName: node, volumes: [{ name: 'a', hostPath: { path: ANSWERS, type: 'DirectoryOrCreate' } }] },
    }),
  ];
}

/** Waits for a fresh answer between each two of these nodes, both ways. Returns the address of each node's pod. */
async function reachEachOther(edges = lab().edges): Promise<Record<string, string>> {
  const calls = edges.flatMap((from) =>
    edges.filter((to) => to !== from).map(({ name }) => ({ name, file: from.onDisk(`${ANSWERS}/${name}`) })),
  );
  for (const { file } of calls) await rm(file, { force: true });
  const addresses = {};
  for (const { name, file } of calls) {
    const [answeredBy, address] = (await patiently(() => readFile(file, 'utf8'))).trim().split(' ');
    expect(answeredBy).toBe(name);
    addresses[name] = address;
  }
  return addresses;
}

/** Where a node's kube-proxy sends each Service of the namespace `default`, other than `kubernetes`. */
async function endpointsOn(edge: Edge) {
  const rules = await edge.run(['iptables', '--wait', '--table', 'nat', '--list-rules']);
  return Object.fromEntries([...rules.matchAll(/"default\/([\w-]+) -> ([\d.]+):80"/g)].map((rule) => rule.slice(1)));
}

async function endpointsInCloud() {
  const { items } = await lab().get('endpointslices', '--selector=kubernetes.io/service-name!=kubernetes');
  return Object.fromEntries(
    items.flatMap(({ metadata, endpoints }) =>
      (endpoints ?? [])
        .filter(({ conditions }) => conditions.ready !== false)
        .map(({ addresses }) => [metadata.labels['kubernetes.io/service-name'], addresses[0]]),
    ),
  );
}

/** A Service whose slice the test writes itself. */
const handMade = (name: string, endpoint: object) => [
  { apiVersion: 'v1', kind: 'Service', metadata: { name }, spec: { ports: [{ port: 80 }] } },
  {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name, labels: { 'kubernetes.io/service-name': name } },
    addressType: 'IPv4',
    ports: [{ name: '', port: 80 }],
    endpoints: [endpoint],
  },
];

/** Where a node's flannel sends the other nodes' packets. */
async function tunnelsOn(edge: Edge) {
  const entries = JSON.parse(await edge.run(['bridge', '-json', 'fdb', 'show', 'dev', 'flannel.1']));
  return entries.map(({ dst }) => dst).sort();
}

const othersOf = (edge: Edge) => lab().edges.filter((other) => other !== edge);

beforeAll(async () => {
  await lab().apply(await deployed('rbac.yaml'));
  await lab().kubectl(['label', 'nodes', '--all', 'openyurt.io/is-edge-worker=true', 'apps.openyurt.io/nodepool=shop']);
  await lab().apply(...lab().onEachEdge([...(await kubeProxy()), ...(await coreDns())]), ...NODES.flatMap(web));
});

test('online, a pod on each node reaches a Service on each of the others by name', async () => {
  const addresses = await reachEachOther();
  await patiently(async () => expect(await endpointsInCloud()).toEqual(addresses));
  for (const edge of lab().edges) {
    const neighbours = othersOf(edge).map(({ name, address }) => ({ name, address, state: 'up', readyPods: 4 }));
    await patiently(async () => {
      const { site } = await edge.hub.status();
      expect(site.neighbours).toHaveLength(2);
      expect(site.neighbours).toEqual(expect.arrayContaining(neighbours.map((one) => expect.objectContaining(one))));
    });
  }
});

test("when one node's uplink is down and the cloud gives its pod up, the others go on using it", async () => {
  const [, away] = inSeededOrder();
  const before = await reachEachOther();
  await lab().dropLink(away);
  await patiently(async () => expect(await endpointsInCloud()).not.toHaveProperty(away.name));
  // A watch keeps the order of changes, so a node that has this slice has been sent the cloud's verdict too.
  await lab().apply(...handMade('later', { addresses: [PINNED] }));
  for (const edge of othersOf(away)) {
    await patiently(async () => expect(await endpointsOn(edge)).toEqual({ ...before, later: PINNED }));
  }
  expect(await reachEachOther()).toEqual(before);
  expect(await endpointsInCloud()).not.toHaveProperty(away.name);
});

// That node's link stays down, so its neighbours go into the power cut with a cache in which its pod is not ready.
test('all lose power with no link, boot in any order at new addresses, and reach each other by name', async () => {
  const before = await reachEachOther();
  await lab().dropLink();
  await Promise.all(lab().edges.map((edge) => lab().cutPower(edge)));
  for (const [at, edge] of lab().edges.entries()) edge.address = NEW_ADDRESSES[at];
  let lastOnMs = 0;
  for (const edge of inSeededOrder()) {
    lastOnMs = performance.now();
    await lab().boot(edge);
  }
  const after = await reachEachOther();
  const order = inSeededOrder().map(({ name }) => name);
  console.log(`Booted ${order}. Every Service answered ${secondsSince(lastOnMs)} s after the last node got power.`);
  for (const node of NODES) expect(after[node]).not.toBe(before[node]);
  for (const edge of lab().edges) {
    expect(await tunnelsOn(edge)).toEqual(
      othersOf(edge)
        .map(({ address }) => address)
        .sort(),
    );
  }
});

test('one node dies, its endpoints go, and the other two go on', async () => {
  const [dead, ...living] = inSeededOrder();
  const { [dead.name]: gone, ...kept } = await reachEachOther();
  for (const edge of living) await patiently(async () => (await endpointsOn(edge))[dead.name] === gone);
  const diedMs = performance.now();
  await lab().cutPower(dead);
  for (const edge of living) await patiently(async () => expect(await endpointsOn(edge)).not.toHaveProperty(dead.name));
  console.log(`Its endpoints had gone from kube-proxy's rules ${secondsSince(diedMs)} s after it lost power.`);
  expect(await reachEachOther(living)).toEqual(kept);
});

test('the link and the dead node return, and every node agrees with the cloud', async () => {
  const [dead, one, another] = inSeededOrder();
  // For as long as a hub corrects what the cloud says of this pod, it shows this endpoint at the pod's own address.
  const { uid } = (await lab().get('pod', one.name)).metadata;
  const targetRef = { kind: 'Pod', namespace: 'default', name: one.name, uid };
  await lab().apply(...handMade('pinned', { addresses: [PINNED], nodeName: one.name, targetRef }));
  const containers = () => Promise.all([one, another].map((edge) => edge.containers.running(edge.name)));
  const before = await containers();
  await lab().restoreLink();
  await lab().boot(dead);

  const expected = { ...(await reachEachOther()), later: PINNED, pinned: PINNED };
  await patiently(async () => expect(await endpointsInCloud()).toEqual(expected));
  for (const edge of lab().edges) await patiently(async () => expect(await endpointsOn(edge)).toEqual(expected));
  await patiently(async () => {
    const { items } = await lab().get('nodes');
    const known = items.map(({ metadata, status }) => [
      status.conditions.find(({ type }) => type === 'Ready').status,
      status.addresses[0].address,
      metadata.annotations['flannel.alpha.coreos.com/public-ip'],
    ]);
    expect(known).toEqual(NEW_ADDRESSES.map((address) => ['True', address, address]));
  });
  await reachEachOther();
  expect(await containers()).toEqual(before);
});
