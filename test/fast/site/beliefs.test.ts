import { expect, test } from 'vitest';
import { beliefsOf, CLOUD_NOTICES_SECONDS } from '../../../src/site/beliefs.js';
import { readMember } from '../../../src/site/member.js';
import { CUT_OFF_SECONDS, Site, TICK_MS } from '../../../src/site/site.js';
import { filterSet, inputs, target } from '../filters/harness.js';

const PUBLIC_IP = 'flannel.alpha.coreos.com/public-ip';
const OFFLINE = { online: false, reported: false };
const ONLINE = { online: true, reported: true };
const member = (number: number) => ({
  ...{ name: `n${number}`, keyId: `key${number}`, annotations: {} },
  ...{ addresses: [`192.0.2.${number}`], podCidrs: [`10.244.${number}.0/24`] },
});
const endpoint = (uid, nodeName, ip, kind = 'Pod') => ({
  addresses: [ip],
  conditions: { ready: true },
  targetRef: { kind, uid },
  nodeName,
});
const ENDPOINTS = [endpoint('a', 'n2', '10.244.2.5'), endpoint('b', 'n3', '10.244.3.5')];
const ready = (...ips) => ({ ips, ready: true });

/** The hub of n1, whose neighbour n2 has moved to 192.0.2.20. n3 is in the pool, and has no key. */
function setUp(own = OFFLINE, rebooted = false) {
  const site = new Site({ dial() {}, announce() {} }, { info() {}, warn() {} });
  site.setMembers('n1', [member(1), member(2), { ...member(3), keyId: undefined }]);
  site.say(own);
  const connect = () => site.attach('n2', { address: '192.0.2.20', send() {}, close() {} });
  const line = connect();
  const beliefs = () => beliefsOf(site, { rebooted, isOnLan: (ip) => /^(192\.0\.2\.|2001:db8:)/.test(ip) });
  return {
    ...{ site, line, connect, beliefs },
    says: (fields) => line?.message(JSON.stringify(fields)),
    wait(seconds: number) {
      for (let ms = 0; ms < seconds * 1000; ms += TICK_MS) site.tick();
    },
    /** The addresses that get traffic. */
    shown(endpoints = ENDPOINTS) {
      const chain = filterSet().set.chain(target('kube-proxy', 'endpointslices'), inputs({ neighbours: beliefs() }));
      const item = chain.apply('json', Buffer.from(JSON.stringify({ metadata: { name: 'web' }, endpoints })));
      return JSON.parse(`${item}`).endpoints.flatMap((one) => (one.conditions.ready ? one.addresses : []));
    },
  };
}

test.each([
  ['in its pod CIDR', { a: ready('10.244.2.9') }, ['10.244.2.9', '10.244.3.5']],
  ['at its own address, as on the host network', { a: ready('192.0.2.20') }, ['192.0.2.20', '10.244.3.5']],
  ["not in another node's pod CIDR", { a: ready('10.244.3.9') }, ['10.244.3.5']],
  ['not elsewhere on the LAN', { a: ready('192.0.2.77') }, ['10.244.3.5']],
  ["not another node's pod", { a: ready('10.244.2.5'), b: ready('10.244.2.6') }, ['10.244.2.5', '10.244.3.5']],
  ['not one that it leaves out', {}, ['10.244.3.5']],
])('a neighbour is believed about a pod: %s', (_, pods, expected) => {
  const { says, shown } = setUp();
  says({ pods, addresses: ['192.0.2.20', '192.0.2.77'] });
  expect(shown()).toEqual(expected);
});

test("an address that the cluster gave a pod needs no pod CIDR, and what is not a pod's stays", () => {
  const { says, shown } = setUp();
  says({ pods: { a: ready('172.16.0.5') } });
  const endpoints = [endpoint('a', 'n2', '172.16.0.5'), endpoint('n2', 'n2', '192.0.2.2', 'Node')];
  expect(shown(endpoints)).toEqual(['172.16.0.5', '192.0.2.2']);
});

test("a neighbour is believed only about addresses that it could have, and only flannel's annotations", () => {
  const { says, beliefs } = setUp();
  says({ addresses: ['192.0.2.77', '2001:db9::1'], annotations: { [PUBLIC_IP]: '192.0.2.77', other: 'x' } });
  expect(beliefs().get('n2')).toEqual({});
  const moved = { addresses: ['192.0.2.20', '2001:db8::20'], annotations: { [PUBLIC_IP]: '192.0.2.20' } };
  says(moved);
  expect(beliefs().get('n2')).toEqual(moved);
});

test("an address of the other family is not believed while it is another hub's", () => {
  const { site, says, beliefs } = setUp();
  site.setMembers('n1', [member(1), member(2), { ...member(3), addresses: ['192.0.2.3', '2001:db8::3'] }]);
  says({ addresses: ['2001:db8::3'] });
  expect(beliefs().get('n2')).toEqual({});
  site.attach('n3', { address: '192.0.2.3', send() {}, close() {} })?.message('{"addresses":["2001:db8::30"]}');
  expect(beliefs().get('n2')).toEqual({ addresses: ['2001:db8::3'] });
});

test('what a neighbour writes on its own Node neither stops this hub nor has it search without limit', () => {
  const { site, says, shown } = setUp();
  const addresses = Array.from({ length: 200 }, (_, at) => ({ type: 'InternalIP', address: `192.0.2.${at}` }));
  const node = { metadata: { name: 'n2' }, spec: { podCIDRs: ['010.244.2.0/24'] }, status: { addresses } };
  const odd = readMember('json', Buffer.from(JSON.stringify(node)));
  expect(odd.addresses).toHaveLength(8);
  site.setMembers('n1', [member(1), { ...odd, keyId: 'key2' }]);
  says({ pods: { a: ready('10.244.2.9') } });
  expect(shown()).toEqual(['10.244.3.5']);
});

test.each([
  [OFFLINE, true, '10.244.2.9', ['10.244.2.9']],
  [OFFLINE, true, '10.244.2.5', ['10.244.2.5']],
  [OFFLINE, undefined, '10.244.2.9', []],
  [ONLINE, true, '10.244.2.9', []],
])('a terminating endpoint is ready only offline, and if its pod was revived: %#', (own, revived, ip, expected) => {
  const { says, shown } = setUp(own);
  says({ pods: { a: { ...ready(ip), revived } } });
  const conditions = { ready: false, serving: false, terminating: true };
  expect(shown([{ ...ENDPOINTS[0], conditions }])).toEqual(expected);
});

test('offline, silence withdraws endpoints, and a closed line alone does not', () => {
  const { says, shown, wait, line, connect } = setUp();
  says({ pods: { a: ready('10.244.2.9') } });
  line?.closed();
  wait(9);
  expect(shown()).toEqual(['10.244.2.9', '10.244.3.5']);
  wait(1);
  expect(shown()).toEqual(['10.244.3.5']);
  wait(600);
  expect(shown()).toEqual(['10.244.3.5']);
  connect()?.message('{}');
  expect(shown()).toEqual(['10.244.2.9', '10.244.3.5']);
});

test('online, the cloud has the last word on a silent neighbour, and the only one on one that was never heard', () => {
  const heard = setUp(ONLINE);
  heard.says({ ...ONLINE, pods: {} });
  expect(heard.beliefs().size).toBe(0);
  heard.wait(10);
  expect(heard.shown()).toEqual(['10.244.3.5']);
  heard.wait(CLOUD_NOTICES_SECONDS - 10);
  expect(heard.beliefs().size).toBe(0);
  const unheard = setUp(ONLINE);
  unheard.wait(11);
  expect(unheard.beliefs().size).toBe(0);
});

test('a neighbour that has not been heard yet is withdrawn at once after a reboot, and not after a restart', () => {
  expect(setUp(OFFLINE, true).shown()).toEqual(['10.244.3.5']);
  const { shown, wait } = setUp();
  expect(shown()).toEqual(['10.244.2.5', '10.244.3.5']);
  wait(10);
  expect(shown()).toEqual(['10.244.3.5']);
});

test.each([
  [['{'], 'a bad message: it is not JSON'],
  [['[]'], 'a bad message: it is not an object'],
  [['{"pods":{"a":{"ready":true,"ips":["nowhere"]}}}'], 'a bad message: "pods" is not valid'],
  [Array(201).fill('{}'), 'more than 200 messages in 10 s'],
])('nonsense and floods cut a neighbour off for a minute: %#', (messages, reason) => {
  const { site, line, says, connect, wait, shown } = setUp();
  says({ pods: { a: ready('10.244.2.9') }, fromALaterRelease: 1 });
  for (const message of messages) line?.message(message);
  expect(site.neighbours.get('n2')).toMatchObject({ state: 'cut-off', reason, cutOffs: 1 });
  expect(shown()).toEqual(['10.244.3.5']);
  wait(CUT_OFF_SECONDS - 1);
  expect(connect()).toBeUndefined();
  wait(1);
  connect()?.message('{}');
  expect(site.neighbours.get('n2')?.state).toBe('up');
});
