import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { constants } from 'node:os';
import { join, resolve } from 'node:path';
import { InputError } from '../../base/input-error.js';
import { restartPod } from '../../onsite/restart.js';
import { openSession } from '../../onsite/session.js';
import { type AskHub, Site } from '../../onsite/site.js';
import { askRunningHub } from '../hub-client.js';
import { print } from '../terminal.js';

const PATIENCE_MS = 20_000;
// It is in memory, so it takes a file when the disk is full or read-only, and keeps none over a reboot.
const SESSION_DIR = '/run/holdfast-on-site-';

function siteOf(rootDir: string): Site {
  if (process.geteuid?.() !== 0) throw new InputError('this command is for root alone; run it with sudo');
  const ask: AskHub = (path) => askRunningHub(resolve(rootDir), path, PATIENCE_MS);
  return new Site(ask, { user: process.env.SUDO_USER ?? 'root', pid: `${process.pid}` });
}

/** Runs a client of the on-site API, which is served for just as long. Exits as the client does. */
export async function runClient(rootDir: string, program: string, args: readonly string[]): Promise<void> {
  const site = siteOf(rootDir);
  await site.logUse({ action: 'session', program });
  const session = await openSession(site);
  const dir = await mkdtemp(SESSION_DIR);
  try {
    const env = { ...process.env, KUBECONFIG: join(dir, 'kubeconfig'), KUBECACHEDIR: join(dir, 'cache') };
    await writeFile(env.KUBECONFIG, session.kubeconfig, { mode: 0o600 });
    const child = spawn(program, args, { env, stdio: 'inherit' });
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const)
      process.on(signal, () => child.kill(signal));
    const [code, signal] = await once(child, 'exit').catch(({ code }: NodeJS.ErrnoException) => {
      throw new InputError(`cannot run ${program} (${code}); install it on this node, on root's PATH`);
    });
    process.exitCode = code ?? 128 + constants.signals[signal as NodeJS.Signals];
  } finally {
    session.close();
    await rm(dir, { recursive: true, force: true });
  }
  // A stream that the client has left to a process of its own ends here too.
  process.exit();
}

export async function restart(rootDir: string, pod: string, namespace: string | undefined, timeoutMs: number) {
  const say = (line: string): void => print(`${line}\n`);
  await restartPod(siteOf(rootDir), pod, { namespace, timeoutMs, say }).catch(({ message }: Error) => {
    throw new InputError(message);
  });
}
