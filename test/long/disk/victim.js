// Writes to a store until it is killed. Prints each version of the pod list that kubelet would have been sent.
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { openCache } from '../../fast/disk/open-cache.js';
import { KEYS, seeded, step } from '../../fast/disk/server-states.js';

const [rootDir, seed] = process.argv.slice(2);
process.stdin.on('end', () => process.exit(1));
// Loading is most of a round, so it is done while the previous victim still runs.
await once(process.stdin, 'data');
writeSync(1, 'opening\n');
const cache = await openCache(rootDir);
writeSync(1, 'writing\n');
await Promise.all(
  Object.keys(KEYS).map(async (resource, at) => {
    for (const random = seeded(Number(seed) * 3 + at); ; ) {
      const version = await step(cache, resource, random);
      if (resource === 'pods') writeSync(1, `${version}\n`);
    }
  }),
);
