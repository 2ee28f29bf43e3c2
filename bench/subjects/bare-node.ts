import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { reservePort } from '../../test/support/ports.js';
import { Daemon } from '../../test/support/real/processes.js';
import type { Program, Setting } from './program.js';

const SCRIPT = fileURLToPath(new URL('bare-node-process.cjs', import.meta.url));

export async function bareNode({ cluster, nodeKeys, serverUrl, dir, logFile }: Setting): Promise<Program> {
  const { ca } = cluster;
  const [port, serving] = [await reservePort(), await cluster.issueServing(['127.0.0.1'])];
  const settings = join(dir, 'settings.json');
  await writeFile(settings, JSON.stringify({ port, serverUrl, ca, serving, nodeKeys, dir }), { mode: 0o600 });
  await writeFile(logFile, '');
  const isReady = async () => (await readFile(logFile, 'utf8')).includes('listening');
  const daemon = new Daemon([process.execPath, SCRIPT, settings], logFile, isReady);
  return {
    url: `https://127.0.0.1:${port}`,
    ca,
    get pid() {
      return daemon.pid;
    },
    start: () => daemon.start(),
    kill: () => daemon.stop(),
  };
}
