import { describe, expect, it } from 'vitest';
import { fieldReader } from '../../../src/kube/field-values.js';
import { readPod } from '../../../src/kube/pod.js';
import { addressAfterPatch } from '../../../src/kube/pod-status-patch.js';
import { parseServerVersion } from '../../../src/kube/server-version.js';
import { readTokenRequest } from '../../../src/kube/token-request.js';
import { ENCODINGS, encode } from './objects.js';

describe.each(ENCODINGS)('in %s', (encoding) => {
  it('readPod finds everything that a pod needs, each thing once', () => {
    const optional = (name) => ({ name, optional: true });
    const needed = (name) => ({ name, optional: false });
    const sources = [
      { configMap: optional('projected') },
      { secret: { name: 'projected' } },
      { serviceAccountToken: { path: 't' } },
      { serviceAccountToken: { audience: 'vault', path: 'v' } },
    ];
    const pod = {
      metadata: { name: 'web', namespace: 'shop', uid: 'u', annotations: { 'kubernetes.io/config.mirror': 'h' } },
      spec: {
        serviceAccountName: 'sa',
        hostNetwork: true,
        volumes: [
          { name: 'a', configMap: { name: 'twice' } },
          { name: 'b', secret: { secretName: 'volume', optional: true } },
          { name: 'c', projected: { sources } },
          { name: 'd', csi: { driver: 'inline.example.com', nodePublishSecretRef: { name: 'csi' } } },
          { name: 'e', rbd: { secretRef: { name: 'rbd' } } },
          { name: 'f', persistentVolumeClaim: { claimName: 'data' } },
          { name: 'scratch', ephemeral: {} },
        ],
        initContainers: [{ name: 'init', imagePullPolicy: 'Always', envFrom: [{ configMapRef: optional('twice') }] }],
        containers: [
          {
            name: 'main',
            env: [{ name: 'A', valueFrom: { configMapKeyRef: optional('env') } }],
            envFrom: [{ secretRef: optional('from') }],
          },
        ],
        ephemeralContainers: [{ name: 'debug', env: [{ name: 'B', valueFrom: { secretKeyRef: { name: 'debug' } } }] }],
        imagePullSecrets: [{ name: 'registry' }, { name: 'csi' }],
      },
      status: {
        phase: 'Failed',
        conditions: [
          { type: 'Initialized', status: 'True' },
          { type: 'Ready', status: 'False' },
        ],
        podIP: '10.0.0.1',
        podIPs: [{ ip: '10.0.0.1' }, { ip: 'fd00::1' }],
      },
    };
    expect(readPod(encoding, encode(encoding, 'Pod', pod))).toEqual({
      namespace: 'shop',
      name: 'web',
      uid: 'u',
      serviceAccount: 'sa',
      mirror: true,
      controller: undefined,
      workload: 'shop Pod web',
      runsForEver: true,
      started: false,
      running: false,
      finished: true,
      terminating: false,
      copesOffline: false,
      hostNetwork: true,
      networkedByCalico: false,
      installsCni: false,
      configMaps: [needed('twice'), optional('projected'), optional('env')],
      secrets: [
        optional('volume'),
        ...['projected', 'csi', 'rbd'].map(needed),
        optional('from'),
        needed('debug'),
        { ...optional('registry'), pullOnly: true },
      ],
      keys: [],
      runtimeClass: '',
      tokenAudiences: ['', 'vault'],
      tokenSeconds: [0, 0],
      claims: ['data', 'web-scratch'],
      csiDrivers: ['inline.example.com'],
      resourceClaims: [],
      trustBundles: [],
      address: { ips: ['10.0.0.1', 'fd00::1'], ready: false },
    });
  });

  it('readTokenRequest reads a request, which has no token', () => {
    const item = encode(encoding, 'TokenRequest', { spec: { audiences: ['a', 'b'], boundObjectRef: { uid: 'u' } } });
    expect(readTokenRequest(encoding, item)).toEqual({ audiences: ['a', 'b'], boundUid: 'u', token: '' });
  });
});

it('fieldReader declines the fields that it cannot evaluate', () => {
  expect(fieldReader('', 'pods', 'status.podIP')).toBeUndefined();
  expect(fieldReader('example.com', 'services', 'spec.type')).toBeUndefined();
});

it.each([
  ['v1.16.4', { major: 1, minor: 16 }],
  ['v1.28.3+k3s1', { major: 1, minor: 28 }],
  ['v1.30.2-eks-db838b0', { major: 1, minor: 30 }],
  ['v0.0.0-master+$Format:%H$', undefined],
  ['', undefined],
])('parseServerVersion reads %j', (text, version) => expect(parseServerVersion(text)).toEqual(version));

describe('addressAfterPatch', () => {
  const before = { ips: ['10.0.0.1', 'fd00::1'], ready: true };
  const patched = (status) =>
    addressAfterPatch(before, Buffer.from(JSON.stringify({ metadata: { uid: 'u' }, status })));
  const list = (...ips) => ips.map((ip) => ({ ip }));
  const gone = (ip) => ({ $patch: 'delete', ip });
  const ORDER = '$setElementOrder/podIPs';

  it.each([
    ['no status', undefined, before.ips],
    ['no addresses', { phase: 'Running' }, before.ips],
    [
      'a new primary address',
      { [ORDER]: list('10.0.0.2', 'fd00::1'), podIP: '10.0.0.2', podIPs: [...list('10.0.0.2'), gone('10.0.0.1')] },
      ['10.0.0.2', 'fd00::1'],
    ],
    [
      'a new secondary address',
      { [ORDER]: list('10.0.0.1', 'fd00::2'), podIPs: [...list('fd00::2'), gone('fd00::1')] },
      ['10.0.0.1', 'fd00::2'],
    ],
    ['a deletion with no order', { podIPs: [gone('fd00::1')] }, ['10.0.0.1']],
    ['a replaced list', { podIPs: [{ $patch: 'replace' }, ...list('10.0.0.3')] }, ['10.0.0.3']],
    ['podIP alone', { podIP: '10.0.0.2' }, ['10.0.0.2']],
    ['nulls', { podIP: null, podIPs: null }, []],
  ])('applies %s', (_name, status, ips) => expect(patched(status)).toEqual({ ips, ready: true }));

  it.each([
    [[{ type: 'Ready', status: 'False' }], false],
    [[{ type: 'Ready', lastTransitionTime: '2026-01-01T00:00:00Z', reason: null }], true],
    [[{ type: 'ContainersReady', status: 'False' }], true],
    [[{ type: 'Ready', $patch: 'delete' }], false],
    [null, false],
  ])('after conditions %j, ready is %s', (conditions, ready) => expect(patched({ conditions }).ready).toBe(ready));

  it('sees a pod become ready', () => {
    const patch = Buffer.from('{"status":{"conditions":[{"type":"Ready","status":"True"}]}}');
    expect(addressAfterPatch({ ips: [], ready: false }, patch).ready).toBe(true);
  });

  it.each([
    '',
    '[]',
    '{"status":1}',
    '{"status":{"podIP":"web"}}',
    '{"status":{"podIPs":[1]}}',
    '{"status":{"conditions":{}}}',
  ])('refuses %j', (patch) =>
    expect(() => addressAfterPatch(before, Buffer.from(patch))).toThrow(/malformed pod status patch/),
  );
});
