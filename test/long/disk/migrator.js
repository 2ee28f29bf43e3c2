// Migrates a store until it is killed. Prints a line before it opens the store, and before each commit.
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Database } from '../../../dist/storage/database.js';
import { openCache } from '../../fast/disk/open-cache.js';

process.stdin.on('end', () => process.exit(1));
const { commit } = Database.prototype;
Database.prototype.commit = function (rows) {
  writeSync(1, 'committing\n');
  return commit.call(this, rows);
};
await once(process.stdin, 'data');
writeSync(1, 'opening\n');
const { store, views } = await openCache(process.argv[2]);
while (!store.space.roomy) await sleep(1);
writeSync(1, 'folding\n');
await views.fold();
await store.flushed();
for (; ; await sleep(1)) writeSync(1, 'done\n');
