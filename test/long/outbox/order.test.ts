import { EventEmitter } from 'node:events';
import fc from 'fast-check';
import { pino } from 'pino';
import { expect, test } from 'vitest';
import { Outbox } from '../../../src/outbox/outbox.js';
import { mergePatch } from '../../support/fake/objects.js';

// These tests run many writes, so the outbox gets a model of the API server and a disk in memory.
// test/cluster/outbox.test.ts has the same kind of writes on a real API server.

const NODES = { group: '', version: 'v1', resource: 'nodes' };
const CUSTOM = { group: 'cilium.io', version: 'v2', resource: 'ciliumnodes' };
const START = { metadata: { name: 'n1', uid: 'u', annotations: { a: 'old' } }, spec: { a: { b: 0 } }, status: {} };
const bytes = (value) => Buffer.from(JSON.stringify(value));
const annotate = (annotations, more = {}) => ({ of: NODES, body: { metadata: { annotations } }, ...more });

/** The object after a write, or undefined if the write is refused, as any is that leaves the word "invalid" in it. */
function written(object, { of, verb = 'patch', subresource = '', body }) {
  const { conditions, ...status } = body.status ?? {};
  let next = verb === 'update' ? body : mergePatch(object, conditions ? { ...body, status } : body);
  // The model keeps conditions in a map by type.
  for (const one of conditions ?? []) next = mergePatch(next, { status: { [one.type]: one } });
  if (of === CUSTOM) next = subresource ? { ...object, status: next.status } : { ...next, status: object.status };
  return JSON.stringify(next).includes('invalid') ? undefined : JSON.parse(JSON.stringify(next));
}

async function setUp(rows = new Map()) {
  const cloud = { object: START, writes: 0, expired: '' };
  const upstream = Object.assign(new EventEmitter(), {
    async open({ authorization }, { method, url, body }) {
      const reply = (status) => ({ status, headers: {}, body: [bytes(cloud.object)] });
      if (authorization === cloud.expired) return reply(401);
      if (method === 'GET') return reply(200);
      cloud.writes++;
      const next = written(cloud.object, {
        of: url.includes('cilium') ? CUSTOM : NODES,
        verb: method === 'PUT' ? 'update' : 'patch',
        subresource: url.endsWith('/status') ? 'status' : '',
        body: JSON.parse(body),
      });
      cloud.object = next ?? cloud.object;
      return reply(next ? 200 : 422);
    },
  });
  const clients = [];
  const store = {
    attach: (client) => clients.push(client),
    putJson: (key, value) => rows.set(key, bytes(value)),
    delete: (key) => rows.delete(key),
    nodeFlushed: async () => true,
    scan: async (prefix, visit) => {
      for (const [key, value] of rows) visit(key.slice(prefix.length), value);
    },
  };
  const log = pino({ level: 'silent' });
  const outbox = new Outbox({ resources: [], store, upstream, log, sameCluster: async () => true } as never);
  for (const client of clients) await client.load();
  const accept = ({ of, identity = 'agent', verb = 'patch', subresource = '', body }) => {
    const patchType = of === NODES ? 'application/strategic-merge-patch+json' : 'application/merge-patch+json';
    const contentType = verb === 'patch' ? patchType : 'application/json';
    const write = { ...of, identity, namespace: '', name: 'n1', subresource, verb, contentType, body: bytes(body) };
    return outbox.accept(write as never, identity, 'json', bytes(START));
  };
  return { cloud, outbox, accept, rows };
}

/** Accepts the writes, restarts, and delivers them. */
async function deliverAll(writes) {
  const before = await setUp();
  for (const write of writes) expect(await before.accept(write)).toBe(true);
  const { cloud, outbox, rows } = await setUp(before.rows);
  await outbox.flush();
  expect(rows.size).toBe(0);
  return cloud;
}

const directly = (writes) => writes.reduce((object, write) => written(object, write) ?? object, START);
const seeded = { seed: 202, numRuns: 100 };
const subresource = fc.constantFrom('', 'status');
const mapOf = (value) => fc.dictionary(fc.constantFrom('a', 'b'), value, { noNullPrototype: true });
const nested = (leaf) => mapOf(fc.oneof(leaf, mapOf(leaf)));
const sequenceOf = (write) => fc.array(write, { maxLength: 40, size: 'max' });

test("any two agents' Node patches end in the cloud as if each had been sent directly", async () => {
  const text = fc.constantFrom('1', '2', '3', 'invalid', null);
  const identity = fc.constantFrom('agent', 'agent', 'other');
  const annotations = fc
    .tuple(mapOf(text), fc.record({ identity, subresource }))
    .map(([values, more]) => annotate(values, more));
  const condition = fc
    .record({ type: fc.constantFrom('A', 'B'), status: text, reason: text }, { requiredKeys: ['type'] })
    .map((one) => ({ of: NODES, subresource: 'status', body: { status: { conditions: [one] } } }));
  const property = fc.asyncProperty(sequenceOf(fc.oneof(annotations, condition)), async (writes) => {
    expect((await deliverAll(writes)).object).toEqual(directly(writes));
  });
  await fc.assert(property, seeded);
});

test('any updates and patches of a custom resource end in the cloud as if each had been sent directly', async () => {
  const write = (verb, leaf) =>
    fc
      .record({ subresource, value: nested(leaf), invalid: fc.nat(4).map((n) => n === 0) })
      .map((one) => ({ ...one, verb }));
  const steps = sequenceOf(fc.oneof(write('update', fc.nat(2)), write('patch', fc.option(fc.nat(2), { freq: 3 }))));
  const property = fc.asyncProperty(steps, async (all) => {
    const writes = all.map(({ verb, subresource, value, invalid }, at) => {
      // Each invalid value is new. An update that only repeats one has a test of its own below.
      const part = { [subresource || 'spec']: invalid ? { ...value, c: `invalid ${at}` } : value };
      return { of: CUSTOM, verb, subresource, body: verb === 'update' ? { ...START, ...part } : part };
    });
    expect((await deliverAll(writes)).object).toEqual(directly(writes));
  });
  await fc.assert(property, seeded);
});

const update = (spec) => ({ of: CUSTOM, verb: 'update', body: { ...START, spec } });

test('an update that copied an invalid value from the shown object still delivers its own change', async () => {
  const { object } = await deliverAll([update({ a: 'invalid' }), update({ a: 'invalid', b: 1 })]);
  expect(object.spec).toEqual({ ...START.spec, b: 1 });
});

test('each of many updates that copied an invalid value delivers its own change', async () => {
  const added = (count) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`key-${n}`, n]));
  const { object } = await deliverAll(Array.from({ length: 21 }, (_, n) => update({ a: 'invalid', ...added(n) })));
  expect(object.spec).toEqual({ ...START.spec, ...added(20) });
});

test('a valid value survives any number of repeats of an invalid one', async () => {
  const { object } = await deliverAll(['1', '2', ...Array(50).fill('invalid')].map((a) => annotate({ a })));
  expect(object.metadata.annotations).toEqual({ a: '2' });
});

test.each([
  ['one patch', 1, (n) => [annotate({ a: `${n}` })]],
  ['a large patch', 1, (n) => (n % 50 === 49 ? [annotate({ a: `${n}`.repeat(70_000) })] : [])],
  ['updates of ever new fields', 1, (n) => [update({ [`key-${n}`]: n })]],
  [
    'patches in turn',
    24,
    (n) => [annotate({ a: `${n}` }), annotate({ a: `s${n}` }, { subresource: 'status' }), annotate({ b: `${n}` })],
  ],
])('an agent that repeats %s through a long outage never fills the outbox', async (_, requests, round) => {
  const writes = Array.from({ length: 300 }, (_, n) => round(n)).flat();
  const cloud = await deliverAll(writes);
  expect([cloud.object, cloud.writes]).toEqual([directly(writes), requests]);
});

test('a target holds writes to 256 sets of fields, and then takes only repeats', async () => {
  const { accept } = await setUp();
  const taken = [];
  for (const n of [...Array(257).keys(), 0]) taken.push(await accept(annotate({ [`key-${n}`]: 'x' })));
  expect(taken).toEqual([...Array(256).fill(true), false, true]);
});

test("a write that waits for a token holds up another agent's write to the same field, and no other", async () => {
  const { accept, cloud, outbox } = await setUp();
  await accept(annotate({ a: '1' }));
  await accept(annotate({ a: '2' }, { identity: 'second' }));
  await accept(annotate({ b: '3' }, { identity: 'third' }));
  cloud.expired = 'agent';
  await outbox.flush();
  expect(cloud.object.metadata.annotations).toEqual({ a: 'old', b: '3' });
  outbox.offer('agent', 'renewed');
  await outbox.flush();
  expect(cloud.object.metadata.annotations).toEqual({ a: '2', b: '3' });
});

test('rows without a log are delivered first, and new rows keep the merged patch that such rows have', async () => {
  // As release 0.1.0 stored them.
  const row = (subresource, sequence, patch) => [
    `outbox/["agent","","v1","nodes","","n1","${subresource}"]`,
    bytes({
      ...NODES,
      verb: 'patch',
      subresource,
      namespace: '',
      name: 'n1',
      identity: 'agent',
      patch,
      uid: 'u',
      authorization: 'agent',
      sinceMs: 5,
      sequence,
    }),
  ];
  const first = row('status', 6, '{"metadata":{"annotations":{"a":"1","b":"1","c":"1"}}}');
  const second = row('', 7, '{"metadata":{"annotations":{"a":"2"}}}');
  const { accept, cloud, outbox, rows } = await setUp(new Map([second, first] as never));
  expect(outbox.report()).toMatchObject({ pending: 2, oldestMs: 5 });
  await accept(annotate({ b: '3' }, { subresource: 'status' }));
  expect([...rows.keys()]).toEqual([second[0], first[0]]);
  expect(JSON.parse(rows.get(first[0])).patch).toBe('{"metadata":{"annotations":{"a":"1","b":"3","c":"1"}}}');
  await outbox.flush();
  expect([cloud.object.metadata.annotations, rows.size]).toEqual([{ a: '2', b: '3', c: '1' }, 0]);
});

test('an update that release 0.1.0 stored is delivered, also when a newer one is refused', async () => {
  const key = 'outbox/["agent","cilium.io","v2","ciliumnodes","","n1",""]';
  const row = String.raw`{"verb":"update","group":"cilium.io","resource":"ciliumnodes","subresource":"","namespace":"","name":"n1","version":"v2","identity":"agent","patch":"{\"spec\":{\"ip\":\"new\"},\"metadata\":{}}","uid":"u","authorization":"agent","sinceMs":5,"sequence":3}`;
  const { accept, cloud, outbox, rows } = await setUp(new Map([[key, Buffer.from(row)]]));
  await accept(update({ ...START.spec, ip: 'invalid' }));
  await outbox.flush();
  expect([cloud.object.spec, rows.size]).toEqual([{ ...START.spec, ip: 'new' }, 0]);
});
