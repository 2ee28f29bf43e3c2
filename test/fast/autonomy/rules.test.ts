import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readNode } from '../../../src/autonomy/node-record.js';
import {
  nextStep,
  OUTAGE_TAINTS,
  type PodRecord,
  readPod,
  type Toleration,
} from '../../../src/autonomy/tolerations.js';

const bytes = (value: object) => Buffer.from(JSON.stringify(value));
const nodeWith = (annotations: object) => readNode(bytes({ metadata: { annotations } }));
const podWith = (tolerations: Toleration[], metadata = {}) => readPod(bytes({ metadata, spec: { tolerations } }));
const defaults = (tolerationSeconds?: number) =>
  OUTAGE_TAINTS.map((key) => ({ key, operator: 'Exists', effect: 'NoExecute', tolerationSeconds }));

/** Every state that the pod goes through, the first included. */
function settle(pod: PodRecord, seconds: number | undefined): PodRecord[] {
  const step = nextStep(pod, seconds);
  return [pod, ...(step ? settle({ ...pod, tolerations: step.tolerations, originals: step.originals }, seconds) : [])];
}

/** How long Kubernetes lets the pod stay under a taint. */
function stays({ tolerations }: PodRecord, taint: string): number {
  const match = tolerations.find(
    (one) => [undefined, taint].includes(one.key) && one.effect !== 'NoSchedule' && !one.value,
  );
  return match ? (match.tolerationSeconds ?? Infinity) : 0;
}

test.each([
  ['72h', 259_200],
  ['1h30m', 5400],
  ['1.1h', 3960],
  ['90s', 90],
  ['1500ms', 2],
  ['0', Infinity],
  ['0s', Infinity],
  ['9999999h', Infinity],
])('the duration %s is %d seconds', (text, autonomySeconds) => {
  const node = nodeWith({ 'node.openyurt.io/autonomy-duration': text });
  expect(node).toMatchObject({ autonomySeconds, badDuration: undefined });
});

test.each(['', '3d', '300', '-1h', '1h ', 'h', '1hh'])('the duration "%s" is reported, and evicts nothing', (text) => {
  const node = nodeWith({ 'node.openyurt.io/autonomy-duration': text });
  expect(node).toMatchObject({ autonomySeconds: Infinity, badDuration: text });
});

test.each(['node.beta.openyurt.io/autonomy', 'apps.openyurt.io/binding'])('%s means for ever when true', (key) => {
  expect(nodeWith({ [key]: 'true', 'node.openyurt.io/autonomy-duration': '1h' }).autonomySeconds).toBe(Infinity);
  expect(nodeWith({ [key]: 'false' }).autonomySeconds).toBeUndefined();
});

test('a limit is lifted before it is changed, in either direction', () => {
  const longer = settle(podWith(defaults(300)), 3600);
  expect(longer.map((pod) => pod.tolerations)).toEqual([defaults(300), defaults(), defaults(3600)]);
  const back = settle(longer[2] as PodRecord, undefined);
  expect(back.map((pod) => pod.tolerations)).toEqual([defaults(3600), defaults(), defaults(300)]);
  expect(back[2]?.originals).toBeUndefined();
});

test.each([
  ['a DaemonSet pod', podWith(defaults())],
  ['a pod with a longer toleration', podWith(defaults(7200))],
  ['a pod with the largest int64', podWith(defaults(2 ** 63))],
  ['a pod that tolerates everything', podWith([{ operator: 'Exists' }])],
  ['a mirror pod', podWith([], { annotations: { 'kubernetes.io/config.mirror': 'x' } })],
  ['a pod that is being deleted', podWith(defaults(300), { deletionTimestamp: '2026-01-01T00:00:00Z' })],
])('%s is left alone', (_, pod) => {
  expect(nextStep(pod, 3600)).toBeUndefined();
});

test.each(['{', 'null', '7', '{"node.kubernetes.io/not-ready":"x"}'])('the record %s is ignored', (originals) => {
  const pod = { ...podWith(defaults(300)), originals };
  expect(nextStep(pod, undefined)).toBeUndefined();
  expect(settle(settle(pod, 3600).at(-1) as PodRecord, undefined).at(-1)?.tolerations).toEqual(defaults(300));
});

test('whatever the tolerations, and wherever changes interrupt each other, pods end as they began', () => {
  const seconds = fc.constantFrom(undefined, 0, 60, 300, 7200);
  const toleration = fc
    .record({
      key: fc.constantFrom(undefined, 'other', ...OUTAGE_TAINTS),
      effect: fc.constantFrom(undefined, 'NoSchedule', 'NoExecute', 'NoExecute'),
      value: fc.constantFrom(undefined, undefined, 'x'),
      tolerationSeconds: seconds,
    })
    .map(({ key, effect, value, tolerationSeconds }) => ({
      ...(key && value ? { key, operator: 'Equal', value } : { key, operator: 'Exists' }),
      ...(effect === 'NoExecute' ? { effect, tolerationSeconds } : { effect }),
    }));
  const change = fc.tuple(fc.constantFrom(undefined, 100, 3600, Infinity), fc.nat(2));
  const withoutSeconds = (pod: PodRecord) => pod.tolerations.map((one) => ({ ...one, tolerationSeconds: undefined }));
  const property = fc.property(fc.array(toleration, { maxLength: 4 }), fc.array(change), (tolerations, changes) => {
    const first = podWith(tolerations);
    let pod = first;
    for (const [wanted, stepsTaken] of [...changes, [undefined, 2] as const]) {
      const states = settle(pod, wanted);
      const last = states.at(-1) as PodRecord;
      expect(states.length).toBeLessThanOrEqual(3);
      for (const taint of OUTAGE_TAINTS) expect(stays(last, taint)).toBe(Math.max(stays(first, taint), wanted ?? 0));
      expect(stays(last, 'other')).toBe(stays(first, 'other'));
      // The API server lets tolerations be added, and only their seconds be changed.
      expect(withoutSeconds(last)).toEqual(expect.arrayContaining(withoutSeconds(pod)));
      expect(last.tolerations.length).toBeLessThanOrEqual(tolerations.length + 2);
      pod = states[stepsTaken] ?? last;
    }
    expect(pod.originals).toBeUndefined();
  });
  fc.assert(property, { seed: 7, numRuns: 300 });
});
