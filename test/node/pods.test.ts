import { X509Certificate } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { accountWith, coreDns, deployed, kubeProxy } from '../support/lab/add-ons.js';
import { CLUSTER_DNS, EDGE_ADDRESS, HUB_POD_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { hostProgramPod, labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const ACCOUNT_FILES = '/var/run/secrets/kubernetes.io/serviceaccount';
const WEB = '10.96.0.77';
const PINNED = '10.244.250.1';
const NODE_PORT = 30080;
const NEW_ADDRESS = '10.77.0.3';
// A DNS pod on another edge node, which nothing here can reach.
const FAR_DNS = '10.244.200.2';
const FAR_WEB = '10.244.200.3';

/** How to read kube-proxy's rules in each of its modes, and what they say of an endpoint of shop/web. */
const MODES = [
  { mode: 'iptables', list: 'iptables --wait --table nat --list-rules', toWeb: (ip) => `shop/web -> ${ip}:80` },
  {
    mode: 'nftables',
    list: 'nft list table ip kube-proxy',
    toWeb: (ip) => new RegExp(`shop/web/\\S* {(\n\t\t.*)*dnat.* to ${ip}:80`),
  },
] as const;

const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 90_000, intervalMs: 500 });

const fromField = (name: string, fieldPath: string) => ({ name, valueFrom: { fieldRef: { fieldPath } } });

const slice = (namespace: string, service: string, port: object, ...endpoints: object[]) => ({
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  metadata: { name: service, namespace, labels: { 'kubernetes.io/service-name': service } },
  addressType: 'IPv4',
  ports: [port],
  endpoints,
});

describe.each(MODES)('with flannel, CoreDNS, and kube-proxy in $mode mode', ({ mode, list, toWeb }) => {
  const lab = useLab({ flannel: true });
  const inClient = (script: string) => lab().containers.exec('client', ['sh', '-c', script]);
  const natRules = () => lab().edge.run(list.split(' '));
  const publicIp = async () =>
    (await lab().get('node', NODE_NAME)).metadata.annotations['flannel.alpha.coreos.com/public-ip'];
  let dnsPod: string;
  let flannelPod: string;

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
    const pods = {
      client: 'default',
      web: 'shop',
      'kube-proxy': 'kube-system',
      [dnsPod]: 'kube-system',
      [flannelPod]: 'kube-flannel',
    };
    const ids = await Promise.all(
      Object.entries(pods).map(([pod, namespace]) => lab().containers.running(pod, namespace)),
    );
    expect(ids.flat()).toHaveLength(5);
    return ids;
  }

  beforeAll(async () => {
    await lab().kubectl(['label', 'node', NODE_NAME, 'openyurt.io/is-edge-worker=true']);
    await lab().apply(
      ...(await kubeProxy(mode)),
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
      // It answers with the addresses that it was started with.
      labPod('agent', ['sh', '-c', 'echo $HOST_IP $POD_IP > /tmp/index.html && exec httpd -f -p 8099 -h /tmp'], {
        container: { env: [fromField('HOST_IP', 'status.hostIP'), fromField('POD_IP', 'status.podIP')] },
        spec: { hostNetwork: true },
      }),
      {
        apiVersion: 'v1',
        kind: 'Service',
        metadata: { name: 'agent' },
        spec: { type: 'NodePort', selector: { app: 'agent' }, ports: [{ port: 8099, nodePort: NODE_PORT }] },
      },
      await hostProgramPod('client', ['sleep', '86400'], { spec: { serviceAccountName: 'client' } }),
    );
    dnsPod = await lab().podWith('app.kubernetes.io/name=edge-dns', 'kube-system');
    flannelPod = await lab().podWith('app=flannel', 'kube-flannel');
    await lab().waitUntilReady(`pod/${dnsPod}`, 'kube-system');
    await patiently(() => inClient('timeout 5 nslookup kubernetes.default.svc.cluster.local'));
  });

  test('a pod with only its in-cluster config reaches the hub, trusts it, and has its own rights', async () => {
    expect(await inClient('echo $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT')).toBe(`${HUB_POD_ADDRESS}:10268\n`);
    const [, second] = (await inClient(`cat ${ACCOUNT_FILES}/ca.crt`)).split(/(?=-----BEGIN)/);
    expect(new X509Certificate(second).fingerprint256).toBe(new X509Certificate(lab().authority.cert).fingerprint256);
    await hasItsOwnRights(/Forbidden.*system:serviceaccount:default:client/);
  });

  test('DNS queries stay on the node', async () => {
    const rules = await natRules();
    expect(rules).toContain(CLUSTER_DNS);
    expect(rules).not.toContain(FAR_DNS);
  });

  test("they would with either the Service's annotation or its traffic policy alone", async () => {
    const { metadata, spec } = (await coreDns()).find(({ kind }) => kind === 'Service');
    const cases = [
      { name: 'annotation', annotations: metadata.annotations },
      { name: 'policy', internalTrafficPolicy: spec.internalTrafficPolicy },
      { name: 'neither' },
    ].map((each, at) => ({ ...each, near: `10.244.201.1${at}`, far: `10.244.202.1${at}` }));
    for (const { name, annotations, internalTrafficPolicy, near, far } of cases) {
      await lab().apply(
        {
          apiVersion: 'v1',
          kind: 'Service',
          metadata: { name, annotations },
          spec: { internalTrafficPolicy, ports: [{ name: 'dns', port: 53 }] },
        },
        slice(
          'default',
          name,
          { name: 'dns', port: 53 },
          { addresses: [near], nodeName: NODE_NAME },
          { addresses: [far], nodeName: 'edge-2' },
        ),
      );
    }
    await patiently(async () => {
      const rules = await natRules();
      expect(cases.map(({ name, near, far }) => [name, rules.includes(near), rules.includes(far)])).toEqual([
        ['annotation', true, false],
        ['policy', true, false],
        ['neither', true, true],
      ]);
    });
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

  test('the verdict finds nothing that flannel, kube-proxy or CoreDNS would lack', async () => {
    const status = () =>
      lab()
        .edge.hub.cli(['status'])
        .catch(({ stdout }) => stdout);
    // The one request that fails offline is the client's list of the node's pods.
    await patiently(async () =>
      expect((await status()).match(/^(no|unknown) .*/gm)).toEqual([
        expect.stringMatching(/^unknown +ReadNotCached +default\/client +GET \/api\/v1\/pods\?/),
      ]),
    );
    await lab().kubectl(['annotate', 'pod', 'client', 'holdfast/copes-offline=true']);
    await patiently(async () => expect(await status()).toContain('offline now? YES'));
  });

  test('after an offline reboot that moves every pod, the Service and DNS work', async () => {
    const before = await serviceAnswers();
    // As the control plane writes them: an endpoint that is not ready has no hints.
    const { uid } = (await lab().get('pod', 'web', '--namespace=shop')).metadata;
    const port = { name: 'http', port: 81 };
    await lab().apply(
      {
        apiVersion: 'v1',
        kind: 'Service',
        metadata: { name: 'near' },
        spec: { trafficDistribution: 'PreferSameNode', ports: [port] },
      },
      slice(
        'default',
        'near',
        port,
        { addresses: [before], conditions: { ready: false }, nodeName: NODE_NAME, targetRef: { uid } },
        { addresses: [FAR_WEB], nodeName: 'edge-2', hints: { forNodes: [{ name: 'edge-2' }] } },
      ),
    );
    await patiently(async () => expect(await natRules()).toContain(FAR_WEB));
    await lab().dropLink();
    await lab().reboot();
    const startedMs = performance.now();
    expect(await patiently(serviceAnswers)).not.toBe(before);
    console.log(`The Service answered by name ${Math.round(performance.now() - startedMs)} ms after kubelet started.`);
    await hasItsOwnRights(/ServiceUnavailable/);
    const near = `${await serviceAnswers()}:${port.port}`;
    await patiently(async () => expect(await natRules()).toContain(near));
    expect(await natRules()).not.toContain(FAR_WEB);
  });

  test("when the link returns they work without a break, end up on the cloud's data, and nothing restarts", async () => {
    const before = await containerIds();
    // For as long as the hub corrects endpoints, kube-proxy is shown this one at the pod's own address.
    const { uid } = (await lab().get('pod', 'web', '--namespace=shop')).metadata;
    await lab().kubectl(['create', 'service', 'clusterip', 'pinned', '--tcp=80']);
    await lab().apply(
      slice('default', 'pinned', { name: '80', port: 80 }, { addresses: [PINNED], targetRef: { uid } }),
    );
    const address = await serviceAnswers();
    await lab().restoreLink();

    const deadlineMs = performance.now() + 120_000;
    for (let rules = ''; !rules.includes(PINNED); await sleep(500)) {
      expect(performance.now()).toBeLessThan(deadlineMs);
      expect(await inClient(`timeout 20 wget -qO- http://${WEB}`)).toBe(`${address}\n`);
      rules = await natRules();
      expect(rules).toMatch(toWeb(address));
    }
    await lab().waitUntilReported('web', 'shop');
    await patiently(serviceAnswers);
    expect(await containerIds()).toEqual(before);
  });

  test('offline at a new address, pods, kube-proxy and flannel use it, and the cloud learns of it later', async () => {
    const agentAnswersAt = async (address: string) => {
      for (const host of ['agent:8099', `${address}:${NODE_PORT}`]) {
        expect(await inClient(`timeout 5 wget -qO- http://${host}`)).toBe(`${address} ${address}\n`);
      }
    };
    const cloudsAddress = async () => (await lab().get('node', NODE_NAME)).status.addresses[0].address;
    await patiently(() => agentAnswersAt(EDGE_ADDRESS));
    await lab().dropLink();
    await lab().reboot({ nodeAddress: NEW_ADDRESS });
    await patiently(serviceAnswers);
    await patiently(() => agentAnswersAt(NEW_ADDRESS));
    expect(await lab().edge.run(['ip', '-details', 'link', 'show', 'flannel.1'])).toContain(`local ${NEW_ADDRESS} `);
    expect([await publicIp(), await cloudsAddress()]).toEqual([EDGE_ADDRESS, EDGE_ADDRESS]);

    // kube-proxy exits if it is shown another address, even for a moment.
    const before = await containerIds();
    await lab().restoreLink();
    await patiently(async () => expect([await publicIp(), await cloudsAddress()]).toEqual([NEW_ADDRESS, NEW_ADDRESS]));
    await patiently(() => agentAnswersAt(NEW_ADDRESS));
    expect(await containerIds()).toEqual(before);
  });
});
