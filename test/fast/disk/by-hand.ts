import { onTestFinished, vi } from 'vitest';
import { configMap } from '../../support/fake/objects.js';
import { openCache, recordList, shellAt, viewKey } from './open-cache.js';
import { scratch } from './scratch.js';

export const KIB = 1024;
export const bytesOf = (object) => Buffer.from(JSON.stringify(object));
export const mounting = (name, more = {}) => ({
  spec: {
    volumes: [
      { name: 's', secret: { secretName: name } },
      { name: 'c', configMap: { name } },
      { name: 'p', persistentVolumeClaim: { claimName: name } },
    ],
    ...more,
  },
});
export const tokenRequest = (name, uid) => ({
  apiVersion: 'authentication.k8s.io/v1',
  kind: 'TokenRequest',
  spec: { boundObjectRef: { kind: 'Pod', name, uid } },
});

/** A cache whose upkeep runs when the test says. */
export async function byHand(options?) {
  const rootDir = await scratch();
  const cache = await openCache(rootDir, options);
  vi.useFakeTimers({ toFake: ['setInterval'] });
  cache.upkeep.start();
  onTestFinished(() => {
    cache.upkeep.stop();
    vi.useRealTimers();
    return cache.store.close();
  });
  const fill = (key, objects) => recordList(cache, key, objects.map(bytesOf), shellAt(1));
  return { cache, rootDir, fill, upkeep: () => vi.advanceTimersByTime(1000) };
}

export const sized = (name, kib) => configMap(name, { data: { a: 'x'.repeat(kib * KIB) } });
export const byName = (resource, name) => viewKey(resource, { namespace: 'default', fields: `metadata.name=${name}` });
