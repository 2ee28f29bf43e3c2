import { PassThrough, Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import { wholeResource } from '../../../src/kube/scope.js';
import { ALLOWANCE, Site } from '../../../src/site/site.js';
import { feedOf } from '../../../src/site/uplink/feed-client.js';
import { vouchedFor } from '../../../src/sync/feeds/supplier.js';

const { json } = codecs;
const TYPE = { apiVersion: 'v1', kind: 'Service' };
const { signal } = new AbortController();
const all = (parts) => Readable.from(parts).toArray();

/** A neighbour whose list and whose one event have this version, while etcd is at 200. */
const neighbourAt = (version, latest = async () => '200') =>
  vouchedFor(
    {
      async *list() {
        yield { meta: json.makeListMeta({ ...TYPE, kind: 'ServiceList' }, version) };
      },
      watch: async () => Readable.from([[json.bookmark(TYPE, version, false)]]),
    },
    json,
    latest,
  );

test("a neighbour's version is taken only if the API server has reached it", async () => {
  expect(await all(neighbourAt('200').list())).toHaveLength(1);
  await expect(all(neighbourAt('201').list())).rejects.toThrow('has not reached');
  await expect(neighbourAt('202').watch('201', 60, signal)).rejects.toThrow('has not reached');
});

test('nothing is taken from a neighbour by a node that the API server refuses', async () => {
  const neighbour = neighbourAt('200', () => Promise.reject(new Error('403')));
  await expect(all(neighbour.list())).rejects.toThrow('403');
  await expect(neighbour.watch('100', 60, signal)).rejects.toThrow('403');
});

test('an event with a version that is not one is nonsense', async () => {
  expect(await all(await neighbourAt('250').watch('100', 60, signal))).toHaveLength(1);
  await expect(all(await neighbourAt('soon').watch('100', 60, signal))).rejects.toMatchObject({ code: 'MALFORMED' });
});

test('a neighbour whose feed floods is cut off', async () => {
  const site = new Site({ dial() {}, announce() {} }, { info() {}, warn() {} });
  site.setMembers('n1', [{ name: 'n2', keyId: 'key', addresses: [], podCidrs: [], annotations: {} }]);
  expect(site.charge('n2', 'bytes of feeds', ALLOWANCE['bytes of feeds'])).toBe(true);
  async function open() {
    const stream = new PassThrough();
    stream.write(json.bookmark(TYPE, '2', false).frame);
    setImmediate(() => stream.emit('response', { ':status': 200, 'content-type': json.watchContentType }));
    return stream;
  }
  const scope = wholeResource({ group: '', version: 'v1', resource: 'services' });
  const key = { scope, representation: { encoding: 'json', form: 'full' } };
  const feed = feedOf(site, { open } as never, 'n2', key as never);
  await all(await feed.watch('1', 60, signal)).catch(() => {});
  expect(site.neighbours.get('n2')?.reason).toMatch(/bytes of feeds/);
});
