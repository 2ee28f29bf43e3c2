import { appendFile, mkdtemp, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { afterAll, describe, expect, test } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import { ageOf } from '../../../src/onsite/age.js';
import { readLog } from '../../../src/onsite/log-file.js';
import { summaryOf } from '../../../src/onsite/pod-summary.js';
import { protobufAsJson } from '../../../src/onsite/protobuf-json.js';
import { pod } from '../../support/fake/objects.js';

test.each([
  ['1.34', 'Pod'],
  ['1.34', 'Node'],
  ['1.16', 'Pod'],
  ['1.16', 'Node'],
])("a %s server's protobuf %s reads as that server's JSON", async (version, kind) => {
  const recorded = (extension: string) =>
    readFile(new URL(`../../fixtures/recorded/${version}/${kind.toLowerCase()}-get.${extension}`, import.meta.url));
  const { type, item } = codecs.protobuf.unwrap(await recorded('pb'));
  const [read, wanted] = [{ ...type, ...protobufAsJson(kind, item) }, JSON.parse(`${await recorded('json')}`)];
  expect(read).toEqual(wanted);
});

test.each([
  [-5, '<invalid>'],
  [-1, '0s'],
  [119, '119s'],
  [125, '2m5s'],
  [600, '10m'],
  [3 * 3600 + 60, '3h1m'],
  [49 * 3600, '2d1h'],
  [400 * 86_400, '400d'],
  [731 * 86_400, '2y1d'],
  [9 * 365 * 86_400, '9y'],
])('an age of %i s is %s', (seconds, age) => expect(ageOf('1970-01-01T00:00:00Z', seconds * 1000)).toBe(age));

const up = { ready: true, started: true, state: { running: {} } };
const ended = (exitCode: number, reason?: string) => ({ state: { terminated: { exitCode, reason } } });
const waiting = (reason: string) => ({ state: { waiting: { reason } } });

test.each([
  ['1/2 CrashLoopBackOff 3', [], [up, { ...waiting('CrashLoopBackOff'), restartCount: 3 }]],
  ['0/1 ExitCode:2 0', [], [ended(2)]],
  ['0/2 Error 0', [], [ended(0, 'Completed'), ended(1, 'Error')]],
  ['1/2 NotReady 0', [], [ended(0, 'Completed'), up]],
  ['0/1 Init:1/2 1', [{ ...ended(0), restartCount: 1 }, { state: { running: {} } }], [waiting('PodInitializing')]],
  ['0/1 Init:Error 2', [{ ...ended(1, 'Error'), restartCount: 2 }], [waiting('PodInitializing')]],
  [
    '2/2 Running 1',
    [
      { ...ended(0), restartCount: 4 },
      { ...up, restartCount: 1, restartPolicy: 'Always' },
    ],
    [up],
  ],
])("a pod's columns can be %s", (columns, inits, mains) => {
  const named = (all: object[], prefix: string) => all.map((one, at) => ({ name: prefix + at, ...one }));
  const [initContainers, containers] = [named(inits, 'init'), named(mains, 'main')];
  const status = { initContainerStatuses: initContainers, containerStatuses: containers };
  expect(summaryOf(pod('web', { spec: { initContainers, containers }, status })).join(' ')).toBe(columns);
});

describe("a container's log", async () => {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-log-'));
  afterAll(() => rm(dir, { recursive: true }));
  const line = (second: number, tag: string, words: string) =>
    `2030-01-01T00:00:0${second}.5Z stdout ${tag} ${words}\n`;
  const path = join(dir, '0.log');
  await writeFile(path, `${line(1, 'F', 'één')}${line(2, 'P', 't')}${line(3, 'F', 'wo')}${line(4, 'F', '')}2030-`);

  test.each([
    [{}, 'één\ntwo\n\n'],
    [{ tailLines: 0 }, ''],
    [{ tailLines: 3 }, 'two\n\n'],
    [{ tailLines: 9 }, 'één\ntwo\n\n'],
    [{ sinceMs: Date.parse('2030-01-01T00:00:02Z') }, 'two\n\n'],
    [{ tailLines: 3, timestamps: true }, '2030-01-01T00:00:02.5Z two\n2030-01-01T00:00:04.5Z \n'],
  ])('is read with %j', async (options, wanted) => expect(await text(readLog(path, options))).toBe(wanted));

  test('keeps bytes that are not text, and has a tail that spans blocks', async () => {
    const [long, bytes] = [join(dir, '1.log'), '\xff\r'.repeat(500)];
    await writeFile(long, line(1, 'F', bytes).repeat(300), 'latin1');
    expect((await buffer(readLog(long, { tailLines: 200 }))).toString('latin1')).toBe(`${bytes}\n`.repeat(200));
  });

  test('is followed through a rotation, to the last line of a container that ends', async () => {
    const followed = join(dir, '2.log');
    await writeFile(followed, line(1, 'F', 'first'));
    const steps = [
      async () => {},
      async () => {
        await appendFile(followed, line(2, 'F', 'second'));
        await rename(followed, `${followed}.old`);
        await writeFile(followed, line(3, 'F', 'third'));
      },
      () => appendFile(followed, line(4, 'F', 'last')),
    ];
    const follow = async () => {
      await steps.shift()?.();
      return steps.length > 0;
    };
    expect(await text(readLog(followed, { follow }))).toBe('first\nsecond\nthird\nlast\n');
  });
});
