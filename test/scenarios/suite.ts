import { beforeAll } from 'vitest';
import { SETUP_TIMEOUT_MS, sharedOutage } from '../support/across-outage.js';
import { ENCODINGS } from '../support/requests.js';
import { callers } from './callers.js';
import { extensions } from './extensions.js';
import { forms } from './forms.js';
import { lists } from './lists.js';
import { otherWatches, relayedWatches } from './other-watches.js';
import { watches } from './watches.js';
import type { Scenario, World } from './world.js';
import { deletes, writes } from './writes.js';

/** Adds every scenario to the calling test file. They share one world and one outage. */
export function runScenarios(start: () => Promise<World>): void {
  const world = {} as World;
  beforeAll(async () => Object.assign(world, await start()).close, SETUP_TIMEOUT_MS);
  // Some scenarios wait for seconds on the API server's own timers.
  const scenario = sharedOutage(world, 4);
  for (const { encoding, accept } of ENCODINGS) {
    const inEncoding: Scenario = (name, online) => scenario(`${encoding}: ${name}`, online);
    for (const add of [lists, watches, otherWatches, deletes]) add(inEncoding, accept);
  }
  for (const add of [forms, relayedWatches, extensions, writes, callers]) add(scenario);
}
