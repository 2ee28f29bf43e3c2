import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { run } from './processes.js';
import { inCache } from './program-cache.js';

// Unpacked and not installed, since installing starts a server. Package lists of its own mean that it needs no root.
// Debian 13 moved the program into a package of its own name.
const FETCH = `cd "$1" && mkdir -p work/lists/partial && cd work &&
  apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD" && $apt update &&
  { $apt download promtool || $apt download prometheus; } && dpkg-deb --extract ./*.deb . &&
  mv usr/bin/promtool .. && cd .. && rm -rf work`;

/** conda-forge's Prometheus has no promtool, so it comes from the PATH, or else from Debian's package. */
export async function promtool(): Promise<string> {
  const cache = inCache('promtool');
  const folders = [...(process.env.PATH ?? '').split(delimiter), cache];
  const found = folders.map((folder) => join(folder, 'promtool')).find(existsSync);
  if (found) return found;
  try {
    if (process.env.HOLDFAST_TEST_PROGRAMS) throw new Error('Nothing is fetched while HOLDFAST_TEST_PROGRAMS is set');
    await mkdir(cache, { recursive: true });
    await run('sh', ['-c', FETCH, 'sh', cache]);
    return join(cache, 'promtool');
  } catch (cause) {
    throw new Error('promtool is missing, and could not be fetched with apt-get. Put it on the PATH.', { cause });
  }
}
