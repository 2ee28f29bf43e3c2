import { expect, onTestFailed, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { isAtLeast, MAIN_VERSION, VERSIONS } from '../support/real/versions.js';
import { Model } from './model/model.js';
import { stepsOf } from './model/steps.js';

const SHORT_RUN = 250;
const SEED = Number(process.env.HOLDFAST_MODEL_SEED ?? 1);
const STEPS = Number(process.env.HOLDFAST_MODEL_STEPS ?? SHORT_RUN);
const OTHER_VERSIONS = VERSIONS.filter((version) => version !== MAIN_VERSION);

test.each([
  { version: MAIN_VERSION, streaming: false, seed: SEED },
  { version: MAIN_VERSION, streaming: true, seed: SEED + 1 },
  ...OTHER_VERSIONS.map((version, at) => ({ version, streaming: isAtLeast(version, '1.34'), seed: SEED + 2 + at })),
])(
  'every list is a state that $version had, and watchers converge (streaming lists $streaming, seed $seed)',
  { timeout: 420_000 + STEPS * 500 },
  async ({ version, streaming, seed }) => {
    const model = await Model.start(await sharedCluster(version), { streaming });
    onTestFailed(() => console.error(model.counts, model.edge.hub.output.split('\n').slice(-20).join('\n')));
    onTestFinished(() => model.close());

    const steps = stepsOf(seed, STEPS);
    // Whatever the seed, the hub is killed at least once.
    await model.take(steps.toSpliced(STEPS / 2, 0, { act: 'restart', how: 'kill', pauseMs: 0 }));
    await model.converge();

    if (STEPS !== SHORT_RUN) console.log(model.counts);
    const exercised = ['server lists', 'shared lists', 'server events', 'shared events'];
    expect(Object.keys(model.counts)).toEqual(expect.arrayContaining(exercised));
  },
);
