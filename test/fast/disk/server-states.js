import { setImmediate as tick } from 'node:timers/promises';
import { podsKey, shellAt, viewKey } from './open-cache.js';

// Enough for two or three segments.
const NAMES = 160;

export const KEYS = { pods: podsKey(), secrets: viewKey('secrets'), configmaps: viewKey('configmaps') };

/** Numbers below a bound, the same for the same seed (mulberry32). */
export function seeded(seed) {
  let state = seed;
  return (bound) => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return Math.floor((((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32) * bound);
  };
}

/** The one thing that happened at this version, to one of `NAMES` objects. */
function changeAt(resource, version) {
  const random = seeded(version * 31 + resource.length);
  const name = `o${random(NAMES)}`;
  const event = random(4) === 0 ? 'DELETED' : 'MODIFIED';
  const metadata = { name, namespace: 'default', uid: name, resourceVersion: `${version}` };
  const item = () => {
    const filler = Array.from({ length: random(50) === 0 ? 6000 : 100 }, () => random(2 ** 31).toString(36)).join('');
    // In the spec, since kubelet waits for the disk only at a change that it acts on.
    return Buffer.from(JSON.stringify({ metadata, spec: { filler } }));
  };
  return { event, key: `default/${name}`, resourceVersion: `${version}`, item };
}

/** A made-up server's collection at any version, in key order. Writer and checker both work it out from nothing. */
export function stateAt(resource, version) {
  const latest = new Map();
  for (let at = version; at > 0 && latest.size < NAMES; at--) {
    const change = changeAt(resource, at);
    if (!latest.has(change.key)) latest.set(change.key, change);
  }
  const present = [...latest.values()].filter(({ event }) => event !== 'DELETED');
  return present.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ item }) => item());
}

/** Moves a view on by a list that comes in pieces, or by some events. Gives the version that it has reached. */
export async function step(cache, resource, random) {
  const view = cache.views.open(KEYS[resource]);
  const from = Number(view.state?.resourceVersion ?? 0);
  if (!view.state || random(3) === 0) {
    // Some lists have few changes, which are logged, and some have so many that the segments are cut again.
    const version = from + 1 + random(2 ** (1 + random(8))) + (from ? 0 : NAMES);
    const list = cache.lists.begin(view, { reader: 'client' });
    for (const item of stateAt(resource, version)) {
      await list.add([item]);
      // Puts some of a list on disk before the rest has come.
      if (random(40) === 0) await cache.store.flushed();
    }
    list.finish(shellAt(version));
    if (resource === 'pods') await cache.guard.beforeSending(view, `${version}`);
    return version;
  }
  const changes = Array.from({ length: 1 + random(2 ** (1 + random(6))) }, (_, at) =>
    changeAt(resource, from + 1 + at),
  );
  // A deletion may be of an object that was not there, which is no change at all.
  while (changes.at(-1).event === 'DELETED') changes.push(changeAt(resource, from + 1 + changes.length));
  const version = changes.at(-1).resourceVersion;
  view.advance(
    changes.map((change) => ({ ...change, item: change.item() })),
    version,
  );
  if (resource === 'pods') await cache.guard.beforeSending(view, version);
  await (random(2) === 0 ? cache.views.fold() : tick());
  return Number(version);
}
