import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, openSync } from 'node:fs';
import { InputError } from '../../base/input-error.js';
import { GUARD, LOCK } from '../layout.js';

/** The lock belongs to the open file, so it outlives `flock` and ends with this process, however that ends. */
export async function lockUntilExit(): Promise<void> {
  mkdirSync(LOCK, { recursive: true, mode: 0o755 });
  const flock = spawn('flock', ['--wait', '5', '3'], { stdio: ['ignore', 'ignore', 'inherit', openSync(LOCK, 'r')] });
  const [code] = await once(flock, 'exit').catch(() => {
    throw new InputError('flock is not on the PATH; install util-linux');
  });
  if (code !== 0) {
    throw new InputError(`another install is under way, or ${GUARD} is undoing one; try again when it has ended`);
  }
}
