import { EventEmitter } from 'node:events';
import { expect, test, vi } from 'vitest';
import { parseRequest } from '../../../src/kube/request.js';
import { purposeOf } from '../../../src/proxy/requests/purpose.js';
import { RequestCheck } from '../../../src/proxy/requests/request-check.js';
import { RequestRecord } from '../../../src/proxy/requests/request-record.js';

const podOf = (name: string, rest = {}) => ({ namespace: 'ns', name, uid: name, serviceAccount: name, ...rest });
const asker = (name: string, podUid = name) => ({ podUid, account: `ns/${name}`, identity: name });
const get = (url: string) => ({ method: 'GET', url });

function setUp(...names: string[]) {
  const store = { attach() {}, putJson: vi.fn(), delete: vi.fn() };
  const pods = Object.assign(new EventEmitter(), {
    all: names.map((name) => podOf(name)),
    named: () => undefined,
    withUid: (uid) => pods.all.find((pod) => pod.uid === uid),
    useAccount: (account) => pods.all.some((pod) => `ns/${pod.serviceAccount}` === account),
  });
  const record = new RequestRecord(store, pods);
  const replay = {
    tokenOf() {},
    identityOf: () => 'known',
    replay: (_, { url }) => ({ failure: url.includes('bad') && 'no' }),
  };
  const check = new RequestCheck(record, replay);
  return {
    ...{ store, record, replay },
    findings: async () =>
      (await check.findings(undefined, pods.all, false)).map(({ reason, pod, message }) => [reason, pod, message]),
    setPods(...all: object[]) {
      pods.all = all;
      pods.emit('listed');
    },
  };
}

test('the annotation does not excuse a read that has been lost from the cache', async () => {
  const { record, replay, setPods, findings } = setUp();
  setPods(podOf('a', { copesOffline: true }));
  for (const url of ['/bad', '/version']) record.add(asker('a'), url, get(url));
  expect(await findings()).toEqual([['PodCopes', 'ns/a', 'GET /bad would fail: no']]);
  replay.replay = () => ({ failure: 'lost' });
  setPods(podOf('a', { copesOffline: true }));
  expect(await findings()).toEqual([
    ['ReadNotCached', 'ns/a', 'GET /version would fail: lost'],
    ['PodCopes', 'ns/a', 'GET /bad would fail: lost'],
  ]);
});

test('kube-proxy is unknown until it has called the hub', async () => {
  const { record, setPods, findings } = setUp();
  setPods(podOf('a', { namespace: 'kube-system', labels: new Map([['k8s-app', 'kube-proxy']]), tokenAudiences: [''] }));
  expect(await findings()).toEqual([['RequestsNotKnown', 'kube-system/a', expect.stringContaining('no request')]]);
  record.add(asker('a'), 'id', get('/version'));
  expect(await findings()).toEqual([]);
});

test('a request is written once, and deleted with its pod', () => {
  const { store, record, setPods } = setUp('a', 'b');
  for (const who of [asker('a'), asker('b', '')]) {
    for (let round = 0; round < 3; round++) record.add(who, 'id', get('/version'));
  }
  setPods(podOf('a'), podOf('b'), podOf('c'));
  expect([store.putJson.mock.calls.length, store.delete.mock.calls.length]).toEqual([2, 0]);
  setPods(podOf('b', { finished: true }), podOf('c'));
  expect(store.delete.mock.calls).toEqual(store.putJson.mock.calls.map(([key]) => [key]));
});

test("what an account asks before the node's pods are known is kept for the pods that then appear", async () => {
  const { record, setPods, findings } = setUp();
  record.add(asker('plugin', ''), 'id', get('/bad'));
  setPods(podOf('a'));
  expect(await findings()).toHaveLength(1);
  setPods(podOf('b'));
  expect(await findings()).toEqual([]);
});

test("a request that does not fit makes its pod unknown, and takes no other pod's room", async () => {
  const { record, findings, store } = setUp('greedy', 'wordy', 'modest');
  for (let at = 0; at < 512; at++) record.add(asker('greedy'), `${at}`, get(`/${at}`));
  expect(await findings()).toEqual([]);
  for (let at = 512; at < 600; at++) record.add(asker('greedy'), `${at}`, get(`/${at}`));
  record.add(asker('wordy'), 'id', get('/x'.repeat(2000)));
  record.add(asker('modest'), 'id', get('/bad'));
  expect((await findings()).map(([reason, pod]) => `${reason} ${pod}`)).toEqual([
    'RequestsNotKnown ns/greedy',
    'RequestsNotKnown ns/wordy',
    'ReadNotCached ns/modest',
  ]);
  expect(new Set(store.putJson.mock.calls.map(([key]) => key)).size).toBe(515);
});

test('a full record stays within its limit, and still says that it is full', async () => {
  const { record, findings, store } = setUp('last');
  for (let at = 0; at < 8192; at++) record.add(asker(`${at}`), 'id', get('/'));
  expect(await findings()).toEqual([]);
  record.add(asker('last'), 'id', get('/'));
  expect((await findings()).map(([reason]) => reason)).toEqual(['RequestsNotKnown']);
  expect(store.putJson).toHaveBeenCalledTimes(8192);
});

test('ten failing requests of a pod are shown, and the rest are counted', async () => {
  const { record, findings } = setUp('a');
  for (let at = 0; at < 25; at++) record.add(asker('a'), `${at}`, get(`/bad/${at}`));
  expect((await findings()).slice(10)).toEqual([['ReadNotCached', 'ns/a', '15 more would fail']]);
});

test.each([
  ['PUT', '/apis/coordination.k8s.io/v1/namespaces/a/leases/b', 'election'],
  ['POST', '/apis/coordination.k8s.io/v1/namespaces/a/leases', 'election'],
  ['GET', '/apis/coordination.k8s.io/v1/namespaces/a/leases', 'unknown'],
  ['PUT', '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1', 'unknown'],
  ['PUT', '/apis/crd.projectcalico.org/v1/ipamblocks/a', 'ipam'],
  ['POST', '/apis/projectcalico.org/v3/blockaffinities', 'ipam'],
  ['GET', '/apis/crd.projectcalico.org/v1/ipamblocks/a', 'unknown'],
  ['PUT', '/apis/crd.projectcalico.org/v1/ippools/a', 'unknown'],
  ['PATCH', '/apis/whereabouts.cni.cncf.io/v1alpha1/namespaces/a/ippools/b', 'ipam'],
  ['PATCH', '/apis/events.k8s.io/v1/namespaces/a/events/b', 'event'],
  ['GET', '/api/v1/namespaces/a/events/b', 'unknown'],
  ['POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', 'review'],
  ['POST', '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', 'unknown'],
])('%s %s is for: %s', (method, url, purpose) => expect(purposeOf(parseRequest(method, url, {}))).toBe(purpose));
