// Plain JavaScript over dist/, so that the process that gets killed starts quickly.

import { readView } from '../../../dist/cache/store/snapshot.js';
import { wireCache } from '../../../dist/hub/wire-cache.js';
import { codecs } from '../../../dist/kube/codecs.js';
import { parseScope } from '../../../dist/kube/scope.js';
import { memoryShares } from '../../../dist/proxy/shares/memory-shares.js';
import { Store } from '../../../dist/storage/store.js';

export const NODE = { identity: 'node:CN=system:node:n1,O=system:nodes', name: 'n1' };
const ignore = () => {};
export const SILENT = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** The hub's own store and cache, with no proxy around them. */
export async function openCache(rootDir, options = {}) {
  const store = new Store({ rootDir }, SILENT, options.canRefill);
  const defaults = { rootDir, log: SILENT, maxBytes: 2 ** 30, index: memoryShares(64 * 2 ** 20).index, node: NODE };
  const cache = wireCache(store, { ...defaults, ...options });
  await store.open();
  return cache;
}

export const viewKey = (resource, { identity = NODE.identity, encoding = 'json', ...scope } = {}) => ({
  identity,
  scope: parseScope({ group: '', version: 'v1', resource, ...scope }),
  representation: { encoding, form: 'full' },
});

export const podsKey = (encoding = 'json') => viewKey('pods', { fields: 'spec.nodeName=n1', encoding });

export const shellAt = (version, encoding = 'json') =>
  codecs[encoding].makeListMeta({ apiVersion: 'v1', kind: 'ThingList' }, `${version}`);

export async function itemsOf(view, reader) {
  const items = [];
  for await (const batch of readView(view, undefined, reader)) items.push(...batch);
  return items;
}

/** Records a whole list at once, without waiting for the disk. */
export function recordList(cache, key, items, meta) {
  const view = cache.views.open(key);
  const recording = cache.lists.begin(view, { reader: 'client' });
  void recording.add(items);
  recording.finish(meta);
  return view;
}
