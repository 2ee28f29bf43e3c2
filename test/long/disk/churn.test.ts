import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Level } from 'level';
import { expect, test } from 'vitest';
import { BearerToken } from '../../../dist/identity/bearer-token.js';
import { KnownTokens } from '../../../dist/identity/known-tokens.js';
import { parseRequest } from '../../../dist/kube/request.js';
import { byHand, byName, bytesOf, KIB, mounting, tokenRequest } from '../../fast/disk/by-hand.js';
import { NODE, podsKey } from '../../fast/disk/open-cache.js';
import { filesIn } from '../../fast/disk/scratch.js';
import { configMap, pod, secret } from '../../support/fake/objects.js';

test('10,000 pods come and gone leave the store flat', async () => {
  const { cache, rootDir, fill, upkeep } = await byHand();
  const podIsHere = (uid) => cache.pods.has(uid);
  const tokens = new KnownTokens(cache.store, { podIsHere });
  cache.pods.on('deleted', ({ uid }) => tokens.podDeparted(uid));
  const pods = fill(podsKey(), [pod('stays', { metadata: { uid: 'stays' } })]);
  await cache.pods.settled();
  let version = 1;
  const change = (event, name) => {
    const metadata = { uid: name, resourceVersion: `${++version}` };
    const object = pod(name, { metadata, ...mounting(name) });
    pods.advance(
      [{ event, key: `default/${name}`, resourceVersion: `${version}`, item: bytesOf(object) }],
      `${version}`,
    );
    return object;
  };
  const reply = (method, path, object, token?) =>
    cache.replies.record(
      { identity: NODE.identity, request: parseRequest(method, path, {}), startedMs: performance.now(), token },
      { status: 200, contentType: 'application/json', body: bytesOf(object) },
    );
  const start = (name) => {
    const at = '/api/v1/namespaces/default';
    reply('GET', `${at}/pods/${name}`, change('ADDED', name));
    fill(byName('secrets', name), [secret(name, { data: { key: randomBytes(2 * KIB).toString('base64') } })]);
    reply('GET', `${at}/configmaps/${name}`, configMap(name));
    reply('GET', `${at}/persistentvolumeclaims/${name}`, { ...configMap(name), kind: 'PersistentVolumeClaim' });
    const token = `a.${bytesOf({ 'kubernetes.io': { pod: { uid: name } } }).toString('base64url')}.c`;
    const issued = { ...tokenRequest(name, name), status: { token } };
    reply('POST', `${at}/serviceaccounts/default/token`, issued, { boundUid: name, audiences: [] });
    tokens.accepted(new BearerToken(token));
  };
  const held = () => [cache.views.all.length, cache.entries.all.length];
  let onDisk = 0;
  for (let wave = 0; wave < 1000; wave++) {
    const names = Array.from({ length: 10 }, (_, at) => `p${wave}-${at}`);
    names.forEach(start);
    upkeep();
    expect(held()).toEqual([11, 40]);
    // Most waves are in the store's queue from start to end, and some reach the disk in between.
    if (wave % 10 === 0) await cache.store.flushed();
    for (const name of names) change('DELETED', name);
    upkeep();
    expect(held()).toEqual([1, 0]);
  }
  await cache.store.close();
  for (const bytes of (await filesIn(rootDir)).values()) onDisk += bytes.length;
  // Some 60 MiB were written. LevelDB keeps a log and a few tables that it has not merged yet.
  expect(onDisk).toBeLessThan(16 * KIB * KIB);
  const db = new Level(join(rootDir, 'store/db'));
  expect((await db.keys().all()).map((key) => key.split('/')[0])).toEqual(['commit', 'index', 'object', 'view']);
  await db.close();
});
