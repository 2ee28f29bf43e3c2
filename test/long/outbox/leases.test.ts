import { expect, test } from 'vitest';
import { startKubelet } from '../../fast/admin/operator.js';
import { QUICK } from '../../fast/hub/harness.js';
import { eventually } from '../../support/eventually.js';
import { useRig } from '../../support/use-rig.js';

// A real API server cannot be made to do these at the right moment. test/cluster/leases.test.ts has the rest.

const LEASE = '/apis/coordination.k8s.io/v1/namespaces/default/leases/boss';
const isUpdate = ({ resource, verb }) => resource === 'leases' && verb === 'update';
const claim = (lease, holderIdentity) => ({ ...lease, spec: { ...lease.spec, holderIdentity } });

/** "a" holds the Lease, and the hub knows that its pod's account may. */
async function setUp() {
  const rig = await useRig({ args: [...QUICK, '--log-level=debug'] });
  const metadata = { name: 'boss', namespace: 'default', annotations: { 'holdfast/belongs-to-node': 'n1' } };
  rig.api.put({ apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata, spec: { leaseDurationSeconds: 15 } });
  const client = rig.asPod('manager');
  await startKubelet(rig.node);
  const { object: lease } = await client.put(LEASE, claim((await client.get(LEASE)).object, 'a'));
  await rig.hub.logged({ msg: 'checked a right to hold a Lease' }, 2);
  return { ...rig, client, lease, holderInCloud: () => rig.api.get('leases', 'boss').spec.holderIdentity };
}

test('a takeover whose reply is lost is not taken for a stranger, and a gateway error is an outage', async () => {
  const { api, client, lease, holderInCloud } = await setUp();
  const mend = api.intercept(isUpdate, (exchange) => exchange.fail(503));
  const madeUnanswered = (exchange) => {
    api.put(exchange.object);
    exchange.abort();
  };
  api.intercept(isUpdate, madeUnanswered, { times: 1 });
  const taken = await client.put(LEASE, claim(lease, 'b'));
  expect([taken.status, holderInCloud()]).toEqual([200, 'b']);
  expect((await client.put(LEASE, claim(lease, 'a'))).status).toBe(409);
  const next = await client.put(LEASE, claim(taken.object, 'c'));
  expect(next.status).toBe(200);
  mend();
  await eventually(() => expect(holderInCloud()).toBe('c'));

  const { object: current } = await eventually(async () => {
    const reply = await client.get(LEASE);
    expect(reply.headers['cache-status']).toBeUndefined();
    return reply;
  });
  api.intercept(isUpdate, (exchange) => exchange.fail(503), { times: 1 });
  expect((await client.put(LEASE, claim(current, 'd'))).status).toBe(200);
  await eventually(() => expect(holderInCloud()).toBe('d'));
});

test('a leader whose token expired offline stays until it has a new one, and no newcomer gets past it', async () => {
  const { api, hub, client, lease, holderInCloud, asPod, offline, online } = await setUp();
  await offline();
  let { object: held } = await client.put(LEASE, claim(lease, 'b'));
  const later = Date.now() + 7_200_000;
  api.auth.now = () => later;
  api.intercept(
    ({ resource, user }) => resource === 'leases' && !user,
    (exchange) => exchange.fail(401, { date: new Date(later).toUTCString() }),
  );
  await online();
  await hub.logged({ msg: 'a Lease has to wait', cause: 'the API server answered 401' });
  held = (await client.put(LEASE, claim(held, 'b'))).object;
  expect(held.spec.holderIdentity).toBe('b');
  expect((await asPod('newcomer').put(LEASE, claim(lease, 'n'))).status).toBe(503);
  expect(holderInCloud()).toBe('a');

  const renewed = asPod('manager');
  expect((await renewed.put(LEASE, claim(held, 'b'))).status).toBe(200);
  await eventually(() => expect(holderInCloud()).toBe('b'));
});

test('a leader whose right was taken away during the outage is refused', async () => {
  const { api, hub, client, lease, holderInCloud, offline, online } = await setUp();
  await offline();
  const { object: held } = await client.put(LEASE, claim(lease, 'b'));
  api.auth.authorize = (_, request) => !isUpdate(request);
  await online();
  await hub.logged({ why: 'the API server answered 403' });
  expect([(await client.put(LEASE, claim(held, 'b'))).status, holderInCloud()]).toEqual([409, 'a']);
  await offline();
  expect((await client.get(LEASE)).status).toBe(503);
});
