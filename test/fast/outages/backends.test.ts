import { EventEmitter } from 'node:events';
import { setImmediate as settle } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { Rights } from '../../../src/identity/rights.js';
import { parseRequest } from '../../../src/kube/request.js';
import { holderOf } from '../../../src/outbox/leases/lease.js';
import { LocalLeases } from '../../../src/outbox/leases/local-leases.js';
import { EventRights } from '../../../src/proxy/backends/events/event-rights.js';
import { LeaseBackend } from '../../../src/proxy/backends/leases.js';

// In process, so that a test decides the order of the API server's answers.

const log = { debug() {} };
const tokens = { known: (token) => token, honours: () => true, hasUser: () => true };
const newStore = () => ({ attach() {}, putJson: vi.fn(), delete() {}, nodeFlushed: async () => true });

/** Only "leader" may write the Lease. Each request that is forwarded waits in `sent` for its answer. */
function election() {
  const store = newStore();
  const leases = new LocalLeases(store, { name: 'n1' });
  const rights = { remembers: (identity) => identity === 'leader', record() {}, confirm() {} };
  const options = { leases, tokens, rights, log, upstream: { online: true }, availability: { serving: true } };
  const sent = [];
  const backend = new LeaseBackend(options).recording({
    answer: ({ caller }) => new Promise((answer) => sent.push({ by: caller.token, answer })),
  });
  const metadata = { name: 'boss', annotations: { 'holdfast/belongs-to-node': 'n1' } };
  const bodyOf = (resourceVersion, holderIdentity) =>
    Buffer.from(JSON.stringify({ metadata: { ...metadata, resourceVersion }, spec: { holderIdentity } }));
  function send(token, method, holder = 'a') {
    const request = parseRequest(method, '/apis/coordination.k8s.io/v1/namespaces/default/leases/boss', {});
    void backend.answer({ caller: { kind: 'token', token }, request, headers: {}, body: bodyOf('1', holder) }, {});
    return settle();
  }
  function answer(at, status, version = '', holder = '') {
    sent[at].answer({ kind: 'object', status, headers: {}, body: bodyOf(version, holder) });
    return settle();
  }
  return { store, sent, send, answer, holder: () => holderOf(leases.get('default/boss')) };
}

test("a leader's renewal waits for one write of a pod that has no right, however many it sends", async () => {
  const { sent, send, answer } = election();
  await send('leader', 'GET');
  await answer(0, 200, '1');
  for (const token of ['other', 'other', 'other', 'leader']) await send(token, 'PUT');
  expect(sent).toHaveLength(2);
  await answer(1, 403);
  expect(sent.slice(1).map(({ by }) => by)).toEqual(['other', 'leader']);
});

test('a slow first read of a Lease does not undo a takeover that was answered before it', async () => {
  const { send, answer, holder } = election();
  await send('leader', 'GET');
  await send('leader', 'PUT', 'new');
  await answer(1, 200, '2', 'new');
  await answer(0, 200, '1', 'old');
  expect(holder()).toBe('new');
});

test('holders with long names do not make a Lease grow', async () => {
  const { store, send, answer } = election();
  for (let at = 0; at < 16; at++) {
    const name = `${at}`.padEnd(30_000, 'x');
    await send('leader', 'PUT', name);
    await answer(at, 200, `${at + 1}`, name);
  }
  expect(JSON.stringify(store.putJson.mock.lastCall[1]).length).toBeLessThan(45_000);
});

test('the right to write Events is asked for again if the link went before the answer, and not once it is known', async () => {
  const call = vi.fn().mockRejectedValue(new Error('the connection was reset'));
  // The link counts as down only some time after a request has failed.
  const upstream = Object.assign(new EventEmitter(), { online: true, call });
  const rights = new EventRights(tokens, new Rights(newStore(), 1), upstream, log);
  const learn = () => rights.learn({ kind: 'token', token: 'till' }, '', 'shop', false);
  await learn();
  call.mockClear().mockResolvedValue({ body: { status: { allowed: true } } });
  await learn();
  expect(rights.remembers('till', '', 'shop')).toBe(false);
  for (const _ of [1, 2]) {
    upstream.emit('reconnect');
    await learn();
  }
  expect([rights.remembers('till', '', 'shop'), call.mock.calls.length]).toEqual([true, 1]);
});
