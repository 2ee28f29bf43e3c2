import { onTestFinished, vi } from 'vitest';
import { Database } from '../../dist/storage/database.js';

export const FULL = 'IO error: 000003.log: No space left on device';

/**
 * Replaces one call of the stores under `rootDir` in this process, so that no root is needed. The node tier has real
 * full, read-only, slow and frozen disks.
 * @param before Runs first, with the call's argument. The call waits for it, and fails if it does.
 */
export function interceptDisk(rootDir: string, method: 'commit' | 'getMany', before: (given) => unknown): () => void {
  const real = Database.prototype[method];
  const spy = vi.spyOn(Database.prototype, method).mockImplementation(async function (given) {
    if (this.directory.startsWith(rootDir)) await before(given);
    return real.call(this, given);
  });
  onTestFinished(() => spy.mockRestore());
  return () => spy.mockRestore();
}

/** Returns what mends it. `how` is 'stall', or an error's message. */
export function breakDisk(rootDir: string, method: 'commit' | 'getMany', how: string, when = (_given) => true) {
  let mend = () => {};
  const mended = new Promise<void>((resolve) => (mend = resolve));
  const restore = interceptDisk(rootDir, method, (given) => {
    if (when(given) && how !== 'stall') throw new Error(how);
    return when(given) && mended;
  });
  onTestFinished(() => mend());
  return () => [restore(), mend()];
}
