import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { loadServingCertificate } from '../../src/pki/serving-certificate.js';

const CACHE = fileURLToPath(new URL('../../node_modules/.cache/holdfast', import.meta.url));
const QUIET = { info() {}, warn() {} };

/** Signing takes most of a hub's first start, so tests that are about something else copy one result. */
export async function copySharedPki(rootDir: string): Promise<void> {
  const shared = join(CACHE, 'pki');
  if (!existsSync(shared)) {
    await mkdir(CACHE, { recursive: true });
    const scratch = await mkdtemp(join(CACHE, 'new-'));
    await loadServingCertificate({ rootDir: scratch, names: ['10.96.0.1'], log: QUIET });
    // Another test file may have got there first.
    await rename(join(scratch, 'pki'), shared).catch(() => {});
    await rm(scratch, { recursive: true, force: true });
  }
  await cp(shared, join(rootDir, 'pki'), { recursive: true });
}
