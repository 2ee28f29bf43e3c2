import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { run } from './processes.js';

const TIMEOUT_MS = 3_600_000;

export const inCache = (...path: string[]) =>
  join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'holdfast', 'programs', ...path);

export interface Recipe {
  /** What the user is told while it runs. */
  doing: string;
  /** Recipes that name the same file take turns. The kernel frees the lock if its holders die. */
  lock: string;
  /** A shell script that makes the file `$0` as its last act, so that a run that is cut short is done again. */
  script: string;
  args: string[];
  env?: NodeJS.ProcessEnv;
}

/** Makes a file unless it is there, or another process makes it first. */
export async function makeOnce(path: string, { doing, lock, script, args, env }: Recipe): Promise<void> {
  if (existsSync(path)) return;
  console.error(doing);
  await mkdir(dirname(lock), { recursive: true });
  const unlessMade = `set -e; [ ! -e "$0" ] || exit 0; ${script}`;
  await run('flock', [lock, 'sh', '-c', unlessMade, path, ...args], { env, timeoutMs: TIMEOUT_MS });
}
