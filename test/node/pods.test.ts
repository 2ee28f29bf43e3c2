import { X509Certificate } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { accountWith, coreDns, deployed, kubeProxy } from '../support/lab/add-ons.js';
import { CLUSTER_DNS, HUB_POD_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { hostProgramPod, labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab();

const ACCOUNT_FILES = '/var/run/secrets/kubernetes.io/serviceaccount';
const WEB = '10.96.0.77';
const PINNED = '10.244.250.1';
// A DNS pod on another edge node, which nothing here can reach.
const FAR_DNS = '10.244.200.2';

const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 90_000, intervalMs: 500 });
const inClient = (script: string) => lab().containers.exec('client', ['sh', '-c', script]);
const natRules = () => lab().edge.run(['iptables', '--wait', '--table', 'nat', '--list-rules']);
let dnsPod: string;

const slice = (namespace: string, service: string, port: object, endpoint: object) => ({
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  metadata: { name: service, namespace, labels: { 'kubernetes.io/service-name': service } },
  addressType: 'IPv4',
  ports: [port],
  endpoints: [endpoint],
});

/** The backend answers with its own address, so a reply from whatever else holds the old one would show. */
async function serviceAnswers() {
  const address = (await lab().containers.exec('web', ['hostname', '-i'], 'shop')).trim();
  for (const host of [WEB, 'web.shop', 'web.shop.svc.cluster.local']) {
    expect(await inClient(`timeout 5 wget -qO- http://${host}`)).toBe(`${address}\n`);
  }
  return address;
}

/** Reads a ConfigMap, which the pod's account may do, and the node's pods, which only the node may. */
async function hasItsOwnRights(refusal: RegExp) {
  const path = '/api/v1/namespaces/default/configmaps/greeting';
  const byName = `--server=https://kubernetes.default.svc --certificate-authority=${ACCOUNT_FILES}/ca.crt`;
  for (const flags of ['', `${byName} --token=$(cat ${ACCOUNT_FILES}/token)`]) {
    expect(JSON.parse(await inClient(`kubectl ${flags} get --raw ${path}`)).data).toEqual({ text: 'hello' });
  }
  await expect(inClient(`kubectl get --raw /api/v1/pods?fieldSelector=spec.nodeName=${NODE_NAME}`)).rejects.toThrow(
    refusal,
  );
}

async function containerIds() {
  const pods = { client: 'default', web: 'shop', 'kube-proxy': 'kube-system', [dnsPod]: 'kube-system' };
  const ids = await Promise.all(
    Object.entries(pods).map(([pod, namespace]) => lab().containers.running(pod, namespace)),
  );
  expect(ids.flat()).toHaveLength(4);
  return ids;
}

beforeAll(async () => {
  await lab().kubectl(['label', 'node', NODE_NAME, 'openyurt.io/is-edge-worker=true']);
  await lab().apply(
    ...(await kubeProxy()),
    ...(await coreDns()),
    slice(
      'kube-system',
      'edge-dns',
      { name: 'dns', port: 53, protocol: 'UDP' },
      { addresses: [FAR_DNS], nodeName: 'edge-2' },
    ),
    await deployed('rbac.yaml'),
    ...accountWith('client', [{ apiGroups: [''], resources: ['configmaps'], verbs: ['get'] }]),
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'greeting' }, data: { text: 'hello' } },
    await hostProgramPod('client', ['sleep', '86400'], { spec: { serviceAccountName: 'client' } }),
  );
  const selector = ['--namespace=kube-system', '--selector=app.kubernetes.io/name=edge-dns'];
  dnsPod = await patiently(() => lab().kubectl(['get', 'pods', ...selector, '-o=jsonpath={.items[0].metadata.name}']));
  await lab().waitUntilReady(`pod/${dnsPod}`, 'kube-system');
  await patiently(() => inClient('timeout 5 nslookup kubernetes.default.svc.cluster.local'));
});

test('a pod with only its in-cluster config reaches the hub, trusts it, and has its own rights', async () => {
  expect(await inClient('echo $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT')).toBe(`${HUB_POD_ADDRESS}:10268\n`);
  // Of several certificates, this reads the first.
  const first = new X509Certificate(await inClient(`cat ${ACCOUNT_FILES}/ca.crt`));
  expect(first.fingerprint256).toBe(new X509Certificate(lab().authority.cert).fingerprint256);
  await hasItsOwnRights(/Forbidden.*system:serviceaccount:default:client/);
});

test('DNS queries stay on the node', async () => {
  const rules = await natRules();
  expect(rules).toContain(CLUSTER_DNS);
  expect(rules).not.toContain(FAR_DNS);
});

test('a Service in a namespace made after start-up answers by name and on its ClusterIP', async () => {
  const metadata = { name: 'web', namespace: 'shop' };
  await lab().kubectl(['create', 'namespace', 'shop']);
  const spec = { clusterIP: WEB, selector: { app: 'web' }, ports: [{ port: 80 }] };
  const pod = labPod('web', ['sh', '-c', 'hostname -i > /tmp/index.html && exec httpd -f -h /tmp'], {
    metadata,
    container: { readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1, timeoutSeconds: 5 } },
  });
  await patiently(() => lab().apply({ apiVersion: 'v1', kind: 'Service', metadata, spec }, pod));
  await patiently(serviceAnswers);
});

test('no container restarts as the link goes and comes', async () => {
  const before = await containerIds();
  await lab().dropLink();
  await hasItsOwnRights(/ServiceUnavailable/);
  await serviceAnswers();
  await lab().restoreLink();
  await lab().kubectl(['create', 'service', 'clusterip', 'later', '--tcp=80']);
  await patiently(async () => inClient('timeout 5 nslookup later.default.svc.cluster.local'));
  expect(await containerIds()).toEqual(before);
});

test('after an offline reboot that moves every pod, the Service and DNS work within 30 s', async () => {
  const before = await serviceAnswers();
  await lab().dropLink();
  await lab().reboot({ newPodAddresses: true });
  const startedMs = performance.now();
  expect(await patiently(serviceAnswers)).not.toBe(before);
  const backMs = performance.now() - startedMs;
  console.log(`The Service answered by name ${Math.round(backMs)} ms after kubelet was started.`);
  expect.soft(backMs).toBeLessThan(30_000);
  await hasItsOwnRights(/ServiceUnavailable/);
});

test("when the link returns they work without a break, end up on the cloud's data, and nothing restarts", async () => {
  const before = await containerIds();
  // For as long as the hub corrects endpoints, kube-proxy is shown this one at the pod's own address.
  const { uid } = (await lab().get('pod', 'web', '--namespace=shop')).metadata;
  await lab().kubectl(['create', 'service', 'clusterip', 'pinned', '--tcp=80']);
  await lab().apply(slice('default', 'pinned', { name: '80', port: 80 }, { addresses: [PINNED], targetRef: { uid } }));
  const address = await serviceAnswers();
  await lab().restoreLink();

  const deadlineMs = performance.now() + 120_000;
  for (let rules = ''; !rules.includes(PINNED); await sleep(500)) {
    expect(performance.now()).toBeLessThan(deadlineMs);
    expect(await inClient(`timeout 20 wget -qO- http://${WEB}`)).toBe(`${address}\n`);
    rules = await natRules();
    expect(rules).toContain(`shop/web -> ${address}:80`);
  }
  await lab().waitUntilReported('web', 'shop');
  await patiently(serviceAnswers);
  expect(await containerIds()).toEqual(before);
});
