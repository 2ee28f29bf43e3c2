import { describe, expect, it } from 'vitest';
import { expectFiltered, filterSet, HUB_CA, inputs, meta, server, target } from './harness.js';
import { encode } from './objects.js';

const future = 'kept';

describe('masterservice', () => {
  const request = target('kubelet', 'services');
  const service = (spec, port = 443, path = 'default/kubernetes') => ({
    metadata: meta(path),
    spec: { ports: [{ name: 'https', protocol: 'TCP', port, future }], type: 'ClusterIP', future, ...spec },
    future,
  });
  const at = (ip, family = 'IPv4') => ({ clusterIP: ip, clusterIPs: [ip], ipFamilies: [family] });

  it('shows the API Service at the pod address', () => {
    expectFiltered(request, {}, 'Service', service(at('10.96.0.1')), service(at('169.254.2.1'), 10268));
  });
  it('takes an IPv6 pod address', () => {
    const changes = { podAddress: { ip: 'fd00::1', port: 8 } };
    expectFiltered(request, changes, 'Service', service(at('10.96.0.1')), service(at('fd00::1', 'IPv6'), 8));
  });
  it('adds no clusterIPs to a Service of a server that has none', () => {
    const expected = service({ clusterIP: '169.254.2.1' }, 10268);
    expectFiltered(request, server(16), 'Service', service({ clusterIP: '10.96.0.1' }), expected);
  });
  it.each(['shop/kubernetes', 'default/web'])('leaves %s alone', (path) => {
    expectFiltered(request, {}, 'Service', service(at('10.96.0.1'), 443, path), 'untouched');
  });
  it('shows kube-proxy the real address', () => {
    expectFiltered(target('kube-proxy', 'services'), {}, 'Service', service(at('10.96.0.1')), 'untouched');
  });
});

describe('serviceenvupdater', () => {
  const request = target('kubelet', 'pods');
  const pod = (...env) => {
    const container = { name: 'c', image: 'i', env: [{ name: 'OTHER', value: 'x' }, ...env], future };
    const containers = [container, { name: 'plain' }];
    const ephemeralContainers = [{ ...container, targetContainerName: 'c' }];
    return {
      metadata: meta('shop/web'),
      spec: { containers, initContainers: containers, ephemeralContainers, future },
    };
  };
  const host = (source) => ({ name: 'KUBERNETES_SERVICE_HOST', future, ...source });
  const port = (value) => ({ name: 'KUBERNETES_SERVICE_PORT', value });

  it('overwrites the two variables wherever a container of any kind declares them', () => {
    const expected = pod(host({ value: '169.254.2.1' }), port('10268'));
    expectFiltered(request, {}, 'Pod', pod(host({ value: 'cloud' }), port('6443')), expected);
  });
  it('replaces a reference by the value', () => {
    const valueFrom = { configMapKeyRef: { name: 'cluster', key: 'host' } };
    expectFiltered(request, {}, 'Pod', pod(host({ valueFrom })), pod(host({ value: '169.254.2.1' })));
  });
  it('adds no variable, and changes none with a similar name', () => {
    expectFiltered(request, {}, 'Pod', pod(), 'untouched');
    expectFiltered(request, {}, 'Pod', pod({ name: 'KUBERNETES_SERVICE_PORT_HTTPS', value: '1' }), 'untouched');
  });
});

describe('inclusterconfig', () => {
  const request = target('kubelet', 'configmaps');
  const map = (config, path = 'kube-system/kube-proxy') => ({
    metadata: meta(path),
    data: { 'config.conf': config, 'kubeconfig.conf': 'kubeconfig: kept' },
    future,
  });
  const KUBEADM =
    'clientConnection:\n  burst: 0\n  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf\n  qps: 0\nmode: ""';
  const commented = KUBEADM.replace('kubeconfig:', '#kubeconfig:');
  const crlf = (text) => text.replaceAll('\n', '\r\n');

  it.each([
    ["kubeadm's file", KUBEADM, commented],
    ['CRLF', crlf(KUBEADM), crlf(commented)],
    ['a byte order mark', `\ufeff${KUBEADM}`, `\ufeff${commented}`],
    [
      'a folded value',
      'clientConnection:\n  kubeconfig: >-\n    /k\n  qps: 1',
      'clientConnection:\n  #kubeconfig: >-\n#    /k\n  qps: 1',
    ],
    ['JSON', '{"clientConnection":{"kubeconfig":"/k","qps":1}}', '{"clientConnection":{"kubeconfig":"","qps":1}}'],
  ])('takes the kubeconfig out of %s and keeps the rest', (_name, before, after) => {
    expectFiltered(request, {}, 'ConfigMap', map(before), map(after));
  });
  it('leaves a file without one, and other ConfigMaps, alone', () => {
    expectFiltered(request, {}, 'ConfigMap', map(commented), 'untouched');
    expectFiltered(request, {}, 'ConfigMap', map(KUBEADM, 'shop/kube-proxy'), 'untouched');
  });
  it('passes a file that is not YAML, and counts a miss', () => {
    const { set, misses } = filterSet();
    const item = encode('json', 'ConfigMap', map('clientConnection: [\n'));
    expect(set.chain(request, inputs()).apply('json', item)).toBe(item);
    expect(misses).toEqual(['inclusterconfig error']);
  });
});

describe('rootca', () => {
  const CLUSTER_CA = HUB_CA.replace('hub', 'cluster');
  const BOTH = HUB_CA + CLUSTER_CA;
  const maps = target('kubelet', 'configmaps');
  const map = (ca, path = 'shop/kube-root-ca.crt') => ({ metadata: meta(path), data: { 'ca.crt': ca }, future });
  const secret = (ca, name, type = 'kubernetes.io/service-account-token') => ({
    metadata: meta(`shop/${name}`),
    data: { 'ca.crt': Buffer.from(ca).toString('base64'), token: 'AAH+/w==' },
    type,
    future,
  });

  it("puts the hub's CA before the cluster's, once", () => {
    expectFiltered(maps, {}, 'ConfigMap', map(CLUSTER_CA), map(BOTH));
    expectFiltered(maps, {}, 'ConfigMap', map(BOTH), 'untouched');
  });
  it("puts it last, on a line of its own, if the hub serves the operator's certificate", () => {
    for (const ca of [CLUSTER_CA, CLUSTER_CA.trim()]) {
      expectFiltered(maps, { operatorCertificate: true }, 'ConfigMap', map(ca), map(CLUSTER_CA + HUB_CA));
    }
  });
  it("leaves users' own CA bundles alone", () => {
    expectFiltered(maps, {}, 'ConfigMap', map(CLUSTER_CA, 'shop/my-ca'), 'untouched');
    const tls = secret(CLUSTER_CA, 'tls', 'kubernetes.io/tls');
    expectFiltered(target('kubelet', 'secrets'), server(16), 'Secret', tls, 'untouched');
  });
  it.each([
    ['by-hand', 16, true],
    ['by-hand', 23, true],
    ['by-hand', 24, false],
    ['default-token-x7k2p', 16, true],
    ['default-token-x7k2p', 34, true],
  ])('token Secret %s on 1.%i gets the CA: %s', (name, minor, changed) => {
    for (const request of [target('kubelet', 'secrets'), target('kubelet', 'secrets', { namespace: 'shop', name })]) {
      const expected = changed ? secret(BOTH, name) : 'untouched';
      expectFiltered(request, server(minor), 'Secret', secret(CLUSTER_CA, name), expected);
    }
  });
});
