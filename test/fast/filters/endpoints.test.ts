import { describe, expect, it } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import { expectFiltered, filterSet, inputs, localPods, meta, target, topology } from './harness.js';
import { ENCODINGS, encode } from './objects.js';

const future = 'kept';
const HOSTNAME = 'kubernetes.io/hostname';
const POOL = 'openyurt.io/nodepool';

const slice = (endpoints, { path = 'shop/web-x1', service = 'web', port = 80, addressType = 'IPv4' } = {}) => ({
  metadata: meta(path, { labels: { 'kubernetes.io/service-name': service } }),
  addressType,
  endpoints,
  ports: [{ name: 'https', protocol: 'TCP', port, future }],
  future,
});
const sliceEndpoint = ({ ip, uid, ready = true, conditions = { ready } }) => ({
  addresses: [ip],
  conditions,
  targetRef: uid && { uid, future },
  future: uid && future,
});
const address = ({ ip, uid, node }) => ({
  ip,
  nodeName: node,
  targetRef: uid && { uid, future },
  future: uid && future,
});

/** One list of backends, as each of the three resources holds it. */
const SHAPES = [
  {
    kind: 'EndpointSlice',
    request: (client) => target(client, 'endpointslices'),
    make: (backends, options) =>
      slice(
        backends.map((each) => ({
          ...sliceEndpoint(each),
          nodeName: each.node,
          zone: each.node && 'z',
          hints: each.hints,
        })),
        options,
      ),
  },
  {
    kind: 'BetaSlice',
    request: (client) => target(client, 'endpointslices', { version: 'v1beta1' }),
    make: (backends, options) =>
      slice(
        backends.map((each) => ({ ...sliceEndpoint(each), topology: each.node && { [HOSTNAME]: each.node } })),
        options,
      ),
  },
  {
    kind: 'Endpoints',
    request: (client) => target(client, 'endpoints'),
    make(backends, { path = 'shop/web', port = 80 } = {}) {
      const subset = {
        addresses: backends.filter((each) => each.ready !== false).map(address),
        notReadyAddresses: backends.filter((each) => each.ready === false).map(address),
        ports: [{ name: 'https', port, protocol: 'TCP', future }],
        future,
      };
      return { metadata: meta(path), subsets: backends.length > 0 ? [subset] : [], future };
    },
  },
];

const here = { ip: '10.0.1.2', uid: 'here', node: 'edge-1' };
const near = { ip: '10.0.2.2', uid: 'near', node: 'edge-2', ready: false };
const far = { ip: '10.0.3.2', uid: 'far', node: 'cloud-1' };
const nowhere = { ip: '192.0.2.1' };
const hintsFor = (zone, node) => ({ forZones: [{ name: zone }], forNodes: node && [{ name: node }] });
const all = [here, near, far, nowhere];

describe.each(SHAPES)('$kind', ({ kind, request, make }) => {
  const check = (changes, before, after, client = 'kube-proxy') =>
    expectFiltered(request(client), changes, kind, make(before), Array.isArray(after) ? make(after) : after);

  describe('servicetopology', () => {
    it.each([
      [HOSTNAME, [here]],
      [POOL, [here, near]],
      ['kubernetes.io/zone', [here, near]],
      ['example.com/other', 'untouched'],
    ])('trims by %s', (key, kept) => check(topology({ 'shop/web': key }), all, kept));

    it('gives an object with no endpoints when none is local', () => {
      check(topology({ 'shop/web': HOSTNAME }), [far, nowhere], [], 'coredns');
    });
    it('leaves other Services and other clients alone', () => {
      check(topology({ 'other/web': HOSTNAME, 'shop/db': HOSTNAME }), all, 'untouched');
      check(topology({ 'shop/web': HOSTNAME }), all, 'untouched', 'kubectl');
    });
    it("loses only pool topology when the pool's members are not known", () => {
      check({ ...topology({ 'shop/web': POOL, 'shop/db': HOSTNAME }), poolMembers: undefined }, all, 'untouched');
      check({ ...topology({ 'shop/web': HOSTNAME }), poolMembers: undefined }, all, [here]);
    });
    it('counts this node as one of its pool', () => {
      check({ ...topology({ 'shop/web': POOL }), poolMembers: new Set() }, all, [here]);
    });
  });

  describe('localendpoints', () => {
    const pod = (ips, ready) => localPods({ here: { ips, ready } });

    it("gives any client a local pod's new address, in the endpoint's family", () => {
      const dual = pod(['fd00::9', '10.0.1.9'], true);
      check(dual, all, [{ ...here, ip: '10.0.1.9' }, near, far, nowhere], 'anything');
      check(dual, [{ ...here, ip: 'fd00::2' }], [{ ...here, ip: 'fd00::9' }]);
    });
    it('follows readiness both ways', () => {
      check(pod([here.ip], false), [here, far], [{ ...here, ready: false }, far]);
      check(pod([here.ip], true), [{ ...here, ready: false }], [{ ...here, hints: hintsFor('z', here.node) }]);
    });
    it('sends no traffic to the old address of a pod that has no new one', () => {
      check(pod([], false), [here], [{ ...here, ready: false }]);
      check(pod(['fd00::9'], true), [here], [{ ...here, ready: false }]);
    });
    it('changes nothing that is already right', () => check(pod([here.ip], true), all, 'untouched'));
    it('works together with topology', () => {
      check({ ...pod(['10.0.1.9'], true), ...topology({ 'shop/web': HOSTNAME }) }, all, [{ ...here, ip: '10.0.1.9' }]);
    });
  });

  describe('forwardkubesvctraffic', () => {
    const api = (ips, options = {}) =>
      make(
        ips.map((ip) => ({ ip })),
        { path: 'default/kubernetes', service: 'kubernetes', port: 6443, ...options },
      );
    const v6 = { addressType: 'IPv6' };

    it("makes the hub the API Service's one endpoint", () => {
      const expected = api(['169.254.2.1'], { port: 10268 });
      expectFiltered(request('kube-proxy'), {}, kind, api(['192.0.2.1', '192.0.2.2']), expected);
    });
    it('does so in IPv6', () => {
      const changes = { podAddress: { ip: 'fd00::1', port: 8 } };
      expectFiltered(request('kube-proxy'), changes, kind, api(['fd01::1'], v6), api(['fd00::1'], { ...v6, port: 8 }));
    });
    it('leaves the other address family alone', () => {
      expectFiltered(request('kube-proxy'), {}, kind, api(['fd01::1'], v6), 'untouched');
    });
  });
});

describe("a corrected slice endpoint's conditions", () => {
  const withConditions = (ready, serving, terminating) =>
    slice([sliceEndpoint({ ...here, conditions: { ready, serving, terminating } })]);

  it.each([
    ['serving follows the pod', [true, true, false], false, [false, false, false]],
    ['a terminating pod serves but is never ready', [false, false, true], true, [false, true, true]],
    ['an address that was published while not serving stays published', [true, false, false], false, undefined],
  ])('%s', (_name, before, ready, after) => {
    const changes = localPods({ here: { ips: [here.ip], ready } });
    const expected = after ? withConditions(...after) : 'untouched';
    expectFiltered(target('coredns', 'endpointslices'), changes, 'EndpointSlice', withConditions(...before), expected);
  });
});

it('an endpoint that is made ready keeps the hints that it has', () => {
  const [{ make, request }] = SHAPES;
  const hinted = (ready) => make([{ ...here, ready, hints: hintsFor('other') }]);
  const changes = localPods({ here: { ips: [here.ip], ready: true } });
  expectFiltered(request('kube-proxy'), changes, 'EndpointSlice', hinted(false), hinted(true));
});

it.each(ENCODINGS)('%s: each correction has a resourceVersion of its own, of the same number', (encoding) => {
  const [{ make, request }] = SHAPES;
  const { set } = filterSet();
  const item = codecs[encoding].withResourceVersion(encode(encoding, 'EndpointSlice', make(all)), '77');
  const versionAt = (ip, more = {}) => {
    const chain = set.chain(
      request('kube-proxy'),
      inputs({ ...localPods({ here: { ips: [ip], ready: true } }), ...more }),
    );
    return codecs[encoding].meta(chain.apply(encoding, item)).resourceVersion;
  };
  expect(['10.0.1.8', '10.0.1.9', '10.0.1.8', here.ip].map((ip) => versionAt(ip))).toEqual([
    '077',
    '0077',
    '077',
    '77',
  ]);
  expect(versionAt('10.0.1.8', topology({ 'shop/web': HOSTNAME }))).toBe('00077');
  // Spellings are used again in the end, but never twice running.
  const many = Array.from({ length: 100 }, (_, at) => versionAt(`10.0.9.${at}`));
  expect([new Set(many).size, many.filter((version, at) => version === many[at - 1])]).toEqual([32, []]);
});
