import { expect, test } from 'vitest';
import { membersOf, selectablePod } from '../../../src/filters/service-members.js';
import { codecs } from '../../../src/kube/codecs.js';
import { encodeProtobuf } from '../../support/client.js';
import { filterSet, inputs, localPods, target } from './harness.js';

const json = (object) => Buffer.from(JSON.stringify(object));
const tcp = (name, port) => ({ name, protocol: 'TCP', port });
const named = (name, containerPort, protocol = 'TCP') => ({ name, containerPort, protocol });

const pod = (name, spec = {}, metadata = {}) =>
  selectablePod(
    'json',
    json({
      metadata: { namespace: 'shop', name, uid: name, labels: { app: 'web', more: 'x' }, ...metadata },
      spec: { containers: [{ ports: [named('http', 53, 'UDP'), named('http', 8080)] }], ...spec },
    }),
  );

function service(spec = {}) {
  const ports = [
    { ...tcp('web', 80), targetPort: 'http' },
    { ...tcp('admin', 90), targetPort: 9090 },
  ];
  const metadata = { namespace: 'shop', name: 'web' };
  const object = { apiVersion: 'v1', kind: 'Service', metadata, spec: { selector: { app: 'web' }, ports, ...spec } };
  return codecs.protobuf.unwrap(encodeProtobuf(object)).item;
}

const PORTS = [tcp('web', 8080), tcp('admin', 9090)];
const LABELS = {
  'kubernetes.io/service-name': 'web',
  'endpointslice.kubernetes.io/managed-by': 'endpointslice-controller.k8s.io',
};
const slice = (fields = {}) => ({
  metadata: { namespace: 'shop', name: 'web-x', labels: LABELS },
  ...{ addressType: 'IPv4', endpoints: null, ports: null },
  ...fields,
});
const FAR = { addresses: ['10.0.2.5'], targetRef: { uid: 'far' } };
const targetRef = { kind: 'Pod', namespace: 'shop', name: 'a', uid: 'a' };

function shown(object, { resource = 'endpointslices', version = 'v1', ready = true, member = {}, podEdits } = {}) {
  const members = membersOf(service(), [pod('a')]).map((each) => ({ ...each, ...member }));
  const known = inputs({
    ...localPods({ a: { ips: ['10.0.1.9', 'fd00::9'], ready } }),
    localMembers: { byService: new Map([['shop/web', members]]), zone: 'north' },
    podEdits,
  });
  const { set, misses } = filterSet();
  const result = set.chain(target('any', resource, { version }), known).apply('json', json(object));
  expect(misses).toEqual([]);
  return JSON.parse(result.toString());
}

test('a Service selects pods by namespace and labels, and finds named ports in containers and sidecars', () => {
  const init = (restartPolicy) => ({ containers: [], initContainers: [{ restartPolicy, ports: [named('http', 81)] }] });
  const pods = [
    pod('a', { hostname: 'zero', subdomain: 'web' }),
    pod('sidecar', { ...init('Always'), hostname: 'one', subdomain: 'other' }),
    pod('init', init(undefined)),
    pod('other-label', {}, { labels: { app: 'db' } }),
    pod('other-namespace', {}, { namespace: 'bar' }),
  ];
  expect(membersOf(service(), pods).map(({ name, hostname, ports }) => [name, hostname, ports])).toEqual([
    ['a', 'zero', PORTS],
    ['sidecar', undefined, [tcp('web', 81), PORTS[1]]],
    ['init', undefined, [PORTS[1]]],
  ]);
  expect(membersOf(service({ ports: [{ ...tcp('web', 80), targetPort: 'none' }] }), pods)).toBeUndefined();
  expect(membersOf(service({ selector: {} }), pods)).toBeUndefined();
  expect(pod('going', {}, { deletionTimestamp: '2026-01-01T00:00:00Z' })).toBeUndefined();
});

test('an empty slice gets the endpoint and its ports, in its own family and API version', () => {
  const endpoint = {
    ...{ addresses: ['10.0.1.9'], targetRef, nodeName: 'edge-1', zone: 'north' },
    conditions: { ready: true, serving: true, terminating: false },
    hints: { forZones: [{ name: 'north' }], forNodes: [{ name: 'edge-1' }] },
  };
  expect(shown(slice())).toEqual(slice({ endpoints: [endpoint], ports: PORTS }));
  expect(shown(slice({ addressType: 'IPv6' })).endpoints[0].addresses).toEqual(['fd00::9']);
  expect(shown(slice(), { version: 'v1beta1' }).endpoints[0].topology).toEqual({ 'kubernetes.io/hostname': 'edge-1' });
});

test('a slice with endpoints takes a pod that has its ports, once', () => {
  const addresses = (fields) => shown(slice(fields)).endpoints.flatMap((each) => each.addresses);
  expect(addresses({ endpoints: [FAR], ports: PORTS })).toEqual(['10.0.2.5', '10.0.1.9']);
  expect(addresses({ endpoints: [FAR], ports: [tcp('web', 8081)] })).toEqual(['10.0.2.5']);
  expect(addresses({ endpoints: [{ addresses: ['10.0.1.1'], targetRef }], ports: PORTS })).toEqual(['10.0.1.9']);
});

test('the endpoint of a revived pod is not terminating, and is ready only when the pod is', () => {
  const conditions = { ready: false, serving: false, terminating: true };
  const ending = slice({ endpoints: [{ addresses: ['10.0.1.1'], targetRef, conditions }], ports: PORTS });
  const podEdits = { added: new Map([['a', {}]]) };
  const shownAs = (options) => shown(ending, options).endpoints[0].conditions;
  expect(shownAs({ podEdits })).toEqual({ ready: true, serving: true, terminating: false });
  expect(shownAs({ podEdits, ready: false })).toEqual({ ready: false, serving: false, terminating: false });
  expect(shownAs({})).toEqual({ ready: false, serving: true, terminating: true });
});

test("nothing is added to someone else's slice, or for a pod that is not ready, unless the Service asks for that", () => {
  const foreign = slice({ metadata: { namespace: 'shop', labels: { 'kubernetes.io/service-name': 'web' } } });
  expect(shown(foreign).endpoints ?? []).toEqual([]);
  expect(shown(slice(), { ready: false }).endpoints ?? []).toEqual([]);
  const [published] = shown(slice(), { ready: false, member: { publishedUnready: true } }).endpoints;
  expect(published.conditions).toMatchObject({ ready: true, serving: false });
});

test("Endpoints get a subset, in the Service's first family", () => {
  const empty = { metadata: { namespace: 'shop', name: 'web' } };
  const added = shown(empty, { resource: 'endpoints', member: { family: 'IPv6' } });
  expect(added.subsets).toEqual([{ addresses: [{ ip: 'fd00::9', targetRef, nodeName: 'edge-1' }], ports: PORTS }]);
  expect(shown(added, { resource: 'endpoints' }).subsets).toHaveLength(1);
});
