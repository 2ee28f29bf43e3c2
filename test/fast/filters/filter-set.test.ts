import { describe, expect, it } from 'vitest';
import { filterSet, inputs, localPods, meta, server, target, topology } from './harness.js';
import { ENCODINGS, encode } from './objects.js';

const HOSTNAME = 'kubernetes.io/hostname';
const POOL = 'openyurt.io/nodepool';
const services = target('kubelet', 'services');
const slices = target('coredns', 'endpointslices');
const byName = (resource, name) => target('kubelet', resource, { namespace: 'shop', name });
const stateOf = (set, name, changes = {}) => set.report(inputs(changes)).find((entry) => entry.name === name);

describe('configuration', () => {
  it('refuses an unknown name, and lists the known ones', () => {
    expect(() => filterSet({ disabled: ['topology'] })).toThrow(/"topology".*masterservice.*servicetopology/);
    expect(() => filterSet({ extraClients: new Map([['nope', ['x']]]) })).toThrow(/"nope"/);
  });
  it('switches off one filter or all, and says by which flag', () => {
    const one = filterSet({ disabled: ['servicetopology'] }).set;
    expect([one.needs('topology'), one.needs('poolMembers'), one.needs('pool')]).toEqual([false, false, true]);
    expect(one.chain(slices, inputs(topology({ 'shop/web': HOSTNAME }))).idle).toBe(true);
    expect(stateOf(one, 'servicetopology').reason).toContain('--disabled-resource-filters');
    const none = filterSet({ enabled: false }).set;
    expect([none.concerns(services), none.needs('localPods')]).toEqual([false, false]);
    expect(new Set(none.report(inputs()).map(({ state }) => state))).toEqual(new Set(['off']));
  });
  it("adds clients to a filter's own, whatever their case", () => {
    const { set } = filterSet({ extraClients: new Map([['masterservice', ['K3s']]]) });
    const concerned = ['k3s', 'kubelet', 'kubectl'].map((client) => set.concerns(target(client, 'services')));
    expect(concerned).toEqual([true, true, false]);
  });
  it('turns the in-cluster filters off without a pod address', () => {
    const off = filterSet()
      .set.report(inputs({ podAddress: undefined }))
      .filter(({ state }) => state === 'off');
    expect(off.map(({ name }) => name).join()).toBe(
      'masterservice,serviceenvupdater,inclusterconfig,rootca,forwardkubesvctraffic',
    );
  });
  it('points at the RBAC manifest when pool members are not known', () => {
    const report = filterSet().set.report(inputs({ poolMembers: undefined }));
    expect(report.filter(({ state }) => state !== 'active')).toEqual([
      { name: 'servicetopology', state: 'degraded', reason: expect.stringContaining('deploy/rbac.yaml'), misses: 0 },
    ]);
  });
});

describe('a chain', () => {
  it.each([
    ['another ConfigMap', byName('configmaps', 'settings'), {}],
    ['an ordinary Secret on a recent server', byName('secrets', 'login'), {}],
    ['Services of another namespace', { ...services, namespace: 'shop' }, {}],
    ['a custom resource of the same name', { ...services, group: 'serving.knative.dev' }, {}],
    ['slices, with no annotated Service', slices, {}],
    ['slices of a namespace with none', { ...slices, namespace: 'sho' }, topology({ 'shop/web': HOSTNAME })],
    ['ConfigMaps, with no pod address', target('kubelet', 'configmaps'), { podAddress: undefined }],
  ])('is idle, with no miss, for %s', (_name, request, changes) => {
    const { set, misses } = filterSet();
    expect(set.chain(request, inputs(changes))).toMatchObject({ idle: true, fingerprint: '' });
    expect(misses).toEqual([]);
  });

  it('is not mixed up with that of another request under the same inputs', () => {
    const { set } = filterSet();
    const shared = inputs(topology({ 'shop/web': HOSTNAME }));
    const requests = [slices, { ...slices, client: 'kubectl' }, { ...slices, namespace: 'other' }, slices];
    expect(requests.map((request) => set.chain(request, shared).idle)).toEqual([false, true, true, false]);
  });

  it('counts a miss on an API version or a server that a filter is not for', () => {
    const { set, misses } = filterSet();
    expect(set.chain({ ...services, version: 'v2' }, inputs()).idle).toBe(true);
    expect(set.chain(services, inputs(server(15))).idle).toBe(true);
    set.chain(services, inputs()).skip('representation');
    expect(misses).toEqual(['api-version', 'server-version', 'representation'].map((why) => `masterservice ${why}`));
    expect(stateOf(set, 'masterservice', server(15))).toMatchObject({ state: 'degraded', misses: 3 });
  });

  it.each(ENCODINGS)('passes a damaged %s object unchanged, and counts a miss', (encoding) => {
    const { set, misses } = filterSet();
    const object = { metadata: meta('default/kubernetes'), spec: { clusterIP: '10.96.0.1' } };
    const cut = encode(encoding, 'Service', object).subarray(0, -4);
    expect(set.chain(services, inputs()).apply(encoding, cut)).toBe(cut);
    expect(misses).toEqual(['masterservice error']);
  });
});

describe('a fingerprint', () => {
  const print = (request, changes) => filterSet().set.chain(request, inputs(changes)).fingerprint;
  const local = topology({ 'shop/web': HOSTNAME });
  const pooled = topology({ 'shop/web': POOL });
  const members = (...names) => ({ poolMembers: new Set(names) });
  const pod = (ip, ready) => localPods({ a: { ips: [ip], ready } });

  it.each([
    ['the pod address', services, {}, { podAddress: { ip: '169.254.2.1', port: 1 } }],
    ["the hub's CA", byName('configmaps', 'kube-root-ca.crt'), {}, { hubCa: 'other' }],
    ['the pool', target('kube-proxy', 'services'), {}, { pool: 'site-b' }],
    ['an annotation', slices, local, pooled],
    ["a pool's members", slices, pooled, members('edge-1')],
    ["a local pod's address", slices, pod('10.0.0.1', true), pod('10.0.0.2', true)],
    ["a local pod's readiness", slices, pod('10.0.0.1', true), pod('10.0.0.1', false)],
  ])('changes with %s', (_name, request, base, change) => {
    expect(print(request, { ...base, ...change })).not.toBe(print(request, base));
  });

  it.each([
    ['a server upgrade', services, server(16), server(34)],
    ['learning the server version', target('kubelet', 'pods'), { serverVersion: undefined }, server(34)],
    ['the link going down, for pods', target('kubelet', 'pods'), {}, pod('10.0.0.1', true)],
    ['an upgrade, for a generated token Secret', byName('secrets', 'web-token-x7k2p'), server(20), server(25)],
    ['members that no Service asks for', slices, local, members('edge-9')],
    ['the order of members', slices, { ...pooled, ...members('a', 'b') }, members('b', 'a')],
    ['another namespace', { ...slices, namespace: 'shop' }, local, topology({ 'x/y': POOL, 'shop/web': HOSTNAME })],
  ])('outlasts %s', (_name, request, base, change) => {
    expect(print(request, base)).toMatch(/^[0-9a-f]{16}$/);
    expect(print(request, { ...base, ...change })).toBe(print(request, base));
  });
});
