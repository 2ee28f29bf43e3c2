import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { hostname, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { addressText } from '../../base/address.js';
import { InputError } from '../../base/input-error.js';
import { timeText } from '../../base/words.js';
import type { ServeOptions } from '../../hub/settings.js';
import { runWithin } from '../../install/machine/systemd.js';
import { unitSettings } from '../../install/settings.js';
import { askRunningHub } from '../hub-client.js';
import { jsonText, print, table } from '../terminal.js';
import { redact, settingsText, withoutQuotes } from './redact.js';

export type BundleOptions = Pick<ServeOptions, 'rootDir' | 'bindAddress' | 'servePort'>;

const PATIENCE_MS = 30_000;
const LOG_LINES = 20_000;
const UNIT_FACTS = 'Id,ActiveState,SubState,Result,NRestarts,ActiveEnterTimestamp,MemoryCurrent,DropInPaths';

/** Each file, and how it is made. kubelet's log is left out, since it can quote a pod's environment. */
function partsOf({
  rootDir,
  bindAddress: host,
  servePort: port,
}: BundleOptions): Record<string, () => Promise<string>> {
  const run = runWithin(PATIENCE_MS);
  const ask = async (path: string): Promise<string> =>
    jsonText(await askRunningHub(resolve(rootDir), path, PATIENCE_MS));
  const metrics = `http://${addressText({ host, port })}/metrics`;
  return {
    'status.json': () => ask('/status'),
    'outages.json': () => ask('/outages'),
    'cache.json': () => ask('/ls'),
    'metrics.txt': async () => (await fetch(metrics, { signal: AbortSignal.timeout(PATIENCE_MS) })).text(),
    'settings.txt': async () => settingsText(unitSettings()),
    'journal.txt': () =>
      run('journalctl', '--unit=holdfast*', `--lines=${LOG_LINES}`, '--output=short-iso', '--no-pager').then(
        withoutQuotes,
      ),
    'units.txt': () => run('systemctl', 'show', `--property=${UNIT_FACTS}`, 'holdfast*', 'kubelet.service'),
    'kernel.txt': () => run('uname', '-a'),
    'disk.txt': () => run('df', '-h', '--', rootDir),
    'addresses.txt': () => run('ip', 'address'),
    'routes.txt': () => run('ip', 'route'),
  };
}

/** A part that cannot be had is named and left out: a bundle is wanted most when the hub is down. */
export async function writeBundle(given: string | undefined, options: BundleOptions): Promise<void> {
  const name = `holdfast-${hostname()}-${timeText(Date.now()).replaceAll(':', '')}`;
  const file = resolve(given ?? `${name}.tar.gz`);
  const scratch = await mkdtemp(join(tmpdir(), 'holdfast-bundle-'));
  try {
    await mkdir(join(scratch, name));
    const save = (part: string, text: string): Promise<void> => writeFile(join(scratch, name, part), redact(text));
    const missing: string[][] = [];
    for (const [part, make] of Object.entries(partsOf(options))) {
      await make().then(
        (text) => save(part, text),
        (error: Error) => missing.push([`No ${part}:`, redact(error.message)]),
      );
    }
    if (missing.length > 0) await save('missing.txt', table(missing));
    const packed = join(scratch, 'bundle.tar.gz');
    await runWithin(PATIENCE_MS)('tar', '-czf', packed, '-C', scratch, name);
    await writeFile(file, await readFile(packed), { flag: 'wx', mode: 0o600 }).catch((error: NodeJS.ErrnoException) => {
      throw new InputError(error.code === 'EEXIST' ? `${file} exists; give another name` : error.message);
    });
    process.stderr.write(table(missing));
    print(table([[file]]));
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
