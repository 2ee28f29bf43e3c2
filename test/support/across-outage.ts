import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, test } from 'vitest';

export const SETUP_TIMEOUT_MS = 180_000;
const FIRST_HALF_TIMEOUT_MS = 90_000;

type Subject = { offline(): Promise<void>; reboot(): Promise<void> };
type SecondHalf = () => Promise<unknown>;
export type Scenario<T> = (name: string, online: (subject: T) => Promise<SecondHalf | undefined>) => void;

/** So that a first half that hangs fails alone, and not with the whole file. */
function inTime<T>(half: Promise<T>): Promise<T> {
  const late = sleep(FIRST_HALF_TIMEOUT_MS, undefined, { ref: false }).then(() => {
    throw new Error(`The online half did not end within ${FIRST_HALF_TIMEOUT_MS} ms`);
  });
  return Promise.race([half, late]);
}

/**
 * Tests in two halves that share one outage. Each first half runs online and may return a second half, which runs
 * after the link has been cut and the hub has been killed and started again. First halves run in order, `atOnce` at
 * a time.
 */
export function sharedOutage<T extends Subject>(subject: T, atOnce = 1): Scenario<T> {
  const firstHalves: (() => Promise<unknown>)[] = [];
  beforeAll(async () => {
    const queue = firstHalves.values();
    const work = async () => {
      // A failure is reported by the test that it belongs to.
      for (const half of queue) await half().catch(() => {});
    };
    await Promise.all(Array.from({ length: atOnce }, work));
    await subject.offline();
    await subject.reboot();
  }, SETUP_TIMEOUT_MS);
  return (name, online) => {
    let outcome: ReturnType<typeof online>;
    firstHalves.push(() => (outcome = inTime(online(subject))));
    test(name, async () => {
      const secondHalf = await outcome;
      await secondHalf?.();
    });
  };
}
