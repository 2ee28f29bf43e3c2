import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { IntactMarker } from '../../../src/node/intact-marker.js';
import { scratch } from '../disk/scratch.js';

// The hub's disk is slow to remove the marker, and kubelet's is slower still to take the retraction.
const retraction = vi.hoisted(() => ({ begin() {}, written: undefined }));
vi.mock('../../../src/base/files.js', async (load) => {
  const real = await load();
  const begun = new Promise<void>((resolve) => (retraction.begin = resolve));
  let syncs = 0;
  return {
    ...real,
    syncDirectory: async (path) => (++syncs === 2 ? begun : real.syncDirectory(path)),
    replaceFile(...given) {
      retraction.begin();
      retraction.written = sleep(100).then(() => real.replaceFile(...given));
      return retraction.written;
    },
  };
});

test('a retraction that lands after the list has caught up does not stay', async () => {
  const places = { rootDir: await scratch(), kubeletRootDir: await scratch() };
  let wanted = true;
  const marker = new IntactMarker(places, () => wanted);
  for (wanted of [true, false, true]) await marker.sync();
  await retraction.written;
  expect([existsSync(join(places.kubeletRootDir, 'holdfast')), await marker.read()]).toEqual([true, true]);
});
