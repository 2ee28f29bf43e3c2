import { expect, test, vi } from 'vitest';
import { PodMover } from '../../../src/install/running/pods.js';
import { pod } from '../../support/fake/objects.js';

const API = { host: '10.96.0.1', port: 443 };
const onNodeNetwork = (name, spec = {}) =>
  pod(name, { metadata: { uid: name }, spec: { hostNetwork: true, restartPolicy: 'Always', ...spec } });
const PODS = [
  onNodeNetwork('kube-system/kube-proxy-a'),
  onNodeNetwork('kube-flannel/flannel', { volumes: [{ name: 'cni', hostPath: { path: '/etc/cni/net.d' } }] }),
  onNodeNetwork('shop/till'),
];

vi.mock('../../../src/install/machine/pod-processes.js', () => ({
  runningContainers: () => PODS.map(({ metadata }) => ({ podUid: metadata.uid, api: API })),
  isConnected: () => false,
  recentConnections: async () => () => false,
  ownPodUid: () => undefined,
}));
vi.mock('../../../src/install/running/cluster.js', () => {
  const ask = async (url) =>
    url.includes('/pods') ? { items: PODS } : { spec: { clusterIP: API.host, ports: [{ port: API.port }] } };
  return { Cluster: { use: (_, work) => work({ nodeName: 'n1', ask }) } };
});

test("of pods with no open connection, only the CNI's agent and kube-proxy are moved", async () => {
  const options = { podAddress: '169.254.2.1', proxySecurePort: 10268, enableResourceFilter: true };
  const found = await new PodMover({} as never, options as never, undefined as never).find({
    direction: 'in',
    keep: [],
  });
  expect(found.map(({ name }) => name)).toEqual(['kube-flannel/flannel', 'kube-system/kube-proxy-a']);
});
