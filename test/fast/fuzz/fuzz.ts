import { setImmediate as nextTurn } from 'node:timers/promises';
import { test } from 'vitest';

const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);
const MS = Number(process.env.HOLDFAST_FUZZ_SECONDS ?? 0) * 1000;

/** Runs `round` with one seed after another: `rounds` times, and then until HOLDFAST_FUZZ_SECONDS have passed. */
export function fuzz(name: string, rounds: number, round: (seed: number) => unknown): void {
  test(name, { timeout: MS + 60_000 }, async () => {
    const endMs = performance.now() + MS;
    let done = 0;
    for (; done < rounds || performance.now() < endMs; done++) {
      try {
        await round(SEED + done);
      } catch (cause) {
        throw new Error(`failed with HOLDFAST_TEST_SEED=${SEED + done}`, { cause });
      }
      await nextTurn();
    }
    if (MS > 0) process.stderr.write(`${name}: seeds ${SEED} to ${SEED + done - 1} passed\n`);
  });
}
