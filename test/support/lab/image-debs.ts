import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { run } from '../real/processes.js';
import { inCache } from '../real/program-cache.js';

const FETCH = fileURLToPath(new URL('../../../scripts/image/fetch-debs.sh', import.meta.url));

/** The folder of Debian packages from which the image is built. It is fetched before the tests, which reach no network. */
export async function imageDebs(): Promise<string> {
  const folder = inCache('image-debs');
  if (!existsSync(folder)) await run(FETCH, [process.arch.replace('x64', 'amd64'), folder], { timeoutMs: 600_000 });
  return folder;
}
