import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { from, KUBE_PROXY, services, sharedRig } from '../../fast/hub/harness.js';
import { encodeProtobuf, PROTOBUF } from '../../support/client.js';
import { service } from '../../support/fake/objects.js';
import { encodeFrame } from '../../support/fake/protobuf.js';

const rig = sharedRig({ args: ['--shared-resources', ''] });
const RUNS = { seed: 20_240_229, numRuns: 60, endOnFailure: true };

const text = fc.string({ unit: fc.constantFrom('a', '"', '\\', '{', '}', '[', ']', ',', '\n', 'é', '€', '😀') });
const content = fc.record({ text, repeat: fc.constantFrom(1, 1, 1, 30, 4000), hidden: fc.boolean() });
const fraction = fc.integer({ min: 0, max: 9999 }).map((each) => each / 10_000);
const way = fc.record({
  protobuf: fc.boolean(),
  filtered: fc.boolean(),
  http1: fc.boolean(),
  serverGzips: fc.boolean(),
  clientTakesGzip: fc.boolean(),
  // Offsets near the start fall in magic numbers, gzip headers and length prefixes.
  cuts: fc.tuple(fc.array(fc.integer({ min: 1, max: 40 }), { maxLength: 3 }), fc.array(fraction, { maxLength: 6 })),
});

let runs = 0;
const clients = new Map();

/** A namespace of its own, and a client of the kind that `how` asks for. */
function begin(how) {
  const kind = `${how.filtered}-${how.http1}`;
  if (!clients.has(kind)) clients.set(kind, rig.asPod(kind, { http1: how.http1, ...(how.filtered && KUBE_PROXY) }));
  const namespace = `run-${++runs}`;
  const options = { accept: how.protobuf ? PROTOBUF : 'application/json', gzip: how.clientTakesGzip };
  const make = (name, { text, repeat, hidden }, version) =>
    service(`${namespace}/${name}`, {
      metadata: {
        resourceVersion: `${version}`,
        annotations: { text: `>${text.repeat(repeat)}`, 'svc.openyurt.io/discard': `${hidden}` },
      },
      spec: { type: 'LoadBalancer' },
    });
  return { client: clients.get(kind), path: services(namespace), options, make };
}

const summary = ({ metadata }) => [metadata.name, metadata.resourceVersion, metadata.annotations.text];
const isShown = (how, { metadata }) => !how.filtered || metadata.annotations['svc.openyurt.io/discard'] !== 'true';

function listBytes(how, items, version) {
  const list = { kind: 'ServiceList', apiVersion: 'v1', metadata: { resourceVersion: `${version}` }, items };
  return how.protobuf ? encodeProtobuf(list) : Buffer.from(JSON.stringify(list));
}

/** The next request gets these bytes in pieces. With `stop`, only a part of them. Later requests get a 503. */
function serveInPieces(path, how, plain, stop = undefined) {
  const whole = how.serverGzips ? gzipSync(plain) : plain;
  const bytes = stop ? whole.subarray(0, Math.floor(stop.at * (whole.length - 4))) : whole;
  const [early, anywhere] = how.cuts;
  const ends = [...early, ...anywhere.map((each) => Math.floor(each * bytes.length)), bytes.length];
  const send = async (exchange) => {
    const watchType = exchange.request.verb === 'watch' ? ';stream=watch' : '';
    exchange.begin(200, {
      'content-type': how.protobuf ? PROTOBUF + watchType : 'application/json',
      ...(how.serverGzips && { 'content-encoding': 'gzip' }),
    });
    let start = 0;
    for (const end of ends.sort((a, b) => a - b)) {
      exchange.response.write(bytes.subarray(start, end));
      start = end;
      // Or the pieces would be joined again on their way.
      await sleep(2);
    }
    if (stop?.reset) exchange.abort();
    else exchange.response.end();
  };
  rig.api.intercept(path, (exchange) => exchange.fail(503));
  rig.api.intercept(path, send, { times: 1 });
}

test('a list and its watch arrive, and are stored, intact wherever the server cuts their bytes', async () => {
  const changes = fc.array(fc.tuple(fc.nat(5), fc.option(content, { nil: undefined })), { maxLength: 8 });
  const property = fc.asyncProperty(way, fc.array(content, { maxLength: 4 }), changes, async (how, first, later) => {
    const { client, path, options, make } = begin(how);
    // Below the server's own version, so that the hub does not take it for one that has gone back in time.
    let version = 10;
    const items = first.map((each, at) => make(`s${at}`, each, ++version));
    const held = new Map(items.map((item) => [item.metadata.name, item]));
    const shown = () =>
      [...held.values()]
        .filter((item) => isShown(how, item))
        .map(summary)
        .sort();
    serveInPieces(path, how, listBytes(how, items, version));
    expect((await client.get(path, options)).object.items.map(summary)).toEqual(shown());

    const listed = `${version}`;
    const [sent, expected] = [[], []];
    for (const [at, next] of later) {
      const name = `s${at}`;
      const old = held.get(name);
      if (!old && !next) continue;
      version++;
      const object = next
        ? make(name, next, version)
        : { ...old, metadata: { ...old.metadata, resourceVersion: `${version}` } };
      if (next) held.set(name, object);
      else held.delete(name);
      const typeOf = (was, is) => (is ? (was ? 'MODIFIED' : 'ADDED') : was && 'DELETED');
      sent.push({ type: typeOf(old, next), object });
      const seen = typeOf(old && isShown(how, old), next && isShown(how, object));
      if (seen) expected.push([seen, summary(object)]);
    }
    const frames = sent.map((event) => (how.protobuf ? encodeFrame(event) : Buffer.from(`${JSON.stringify(event)}\n`)));
    serveInPieces(path, how, Buffer.concat(frames));
    const watch = await client.watch(from(path, listed), options);
    expect(await watch.ended).toBe('clean');
    expect(watch.events.map(({ type, object }) => [type, summary(object)])).toEqual(expected);

    const replayed = await client.get(path, options);
    expect(replayed.object.items.map(summary).sort()).toEqual(shown());
    expect(replayed.object.metadata.resourceVersion).toBe(`${version}`);
  });
  await fc.assert(property, RUNS);
});

test('a list that stops short is never a clean short answer, and never stored', async () => {
  const stop = fc.record({ at: fraction, reset: fc.boolean() });
  const property = fc.asyncProperty(
    way,
    fc.array(content, { minLength: 2, maxLength: 4 }),
    stop,
    async (how, all, at) => {
      const { client, path, options, make } = begin(how);
      const old = make('old', { text: '', repeat: 1, hidden: false }, 10);
      serveInPieces(path, { ...how, cuts: [[], []] }, listBytes(how, [old], 10));
      await client.get(path, options);

      serveInPieces(
        path,
        how,
        listBytes(
          how,
          all.map((each, index) => make(`s${index}`, each, 20)),
          20,
        ),
        at,
      );
      const reply = await client.get(path, options).catch(() => undefined);
      if (reply?.status === 200) expect(reply.names).toEqual(['old']);
      else if (reply) expect(reply.status).toBeOneOf([502, 503]);
      expect((await client.get(path, options)).names).toEqual(['old']);
    },
  );
  await fc.assert(property, RUNS);
});

test('a watch that stops short gives whole events only, and the view holds just those', async () => {
  let delivered = 0;
  const stop = fc.record({ at: fraction, reset: fc.boolean() });
  const property = fc.asyncProperty(
    way,
    fc.array(content, { minLength: 1, maxLength: 4 }),
    stop,
    async (how, all, at) => {
      const { client, path, options, make } = begin(how);
      serveInPieces(path, { ...how, cuts: [[], []] }, listBytes(how, [], 10));
      await client.get(path, options);

      const objects = all.map((each, index) => make(`s${index}`, { ...each, hidden: false }, 11 + index));
      const events = objects.map((object) => ({ type: 'ADDED', object }));
      const frames = events.map((event) =>
        how.protobuf ? encodeFrame(event) : Buffer.from(`${JSON.stringify(event)}\n`),
      );
      serveInPieces(path, how, Buffer.concat(frames), at);
      const watch = await client.watch(`${from(path, '10')}&timeoutSeconds=1`, options);
      const ended = await watch.ended;
      expect(watch.status).toBe(200);
      expect(`${watch.error}`).not.toContain('into an event');
      const got = watch.events.map(({ object }) => summary(object));
      expect(got).toEqual(objects.slice(0, got.length).map(summary));
      delivered += got.length;
      const stored = (await client.get(path, options)).object.items.map(summary);
      expect(stored).toEqual(objects.slice(0, stored.length).map(summary));
      // An abort may discard what the client has not yet read.
      if (ended === 'clean') expect(stored.length).toBe(got.length);
      else expect(stored.length).toBeGreaterThanOrEqual(got.length);
    },
  );
  await fc.assert(property, { ...RUNS, numRuns: 30 });
  expect(delivered, 'events that came before a stop').toBeGreaterThan(0);
});
