import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Calls `check` until it neither throws nor returns `false`, and gives its result.
 * The default limit is generous because it only costs time when a test is failing anyway.
 */
export async function eventually<T>(
  check: () => T | Promise<T>,
  { timeoutMs = 40_000, intervalMs = 25, what = 'the condition' } = {},
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    try {
      const result = await check();
      if (result === false) throw new Error('it is still false');
      return result;
    } catch (cause) {
      if (performance.now() >= deadline) {
        const reason = cause instanceof Error ? cause.message : String(cause);
        throw new Error(`Waited ${timeoutMs} ms for ${what}: ${reason}`, { cause });
      }
    }
    await sleep(intervalMs);
  }
}
