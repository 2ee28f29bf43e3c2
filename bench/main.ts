import { existsSync } from 'node:fs';
import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { deferCleanup } from '../test/support/real/processes.js';
import { type RowResult, writeResults } from './report/results.js';
import { markdownTable } from './report/table.js';
import { ON_REQUEST, ROWS } from './rows/all-rows.js';
import { type Launcher, Stage } from './stage.js';
import { bareNode } from './subjects/bare-node.js';
import { direct } from './subjects/direct.js';
import { holdfast } from './subjects/holdfast.js';
import { kubectlProxy } from './subjects/kubectl-proxy.js';
import { SUBJECTS, type SubjectName } from './subjects/program.js';
import { yurtHub } from './subjects/yurthub.js';
import { createWorld } from './world.js';

const choices = (table: object) => Object.keys(table).join(', ');

const someOf = (table: object) => (text: string) => {
  const names = text.split(',');
  const unknown = names.find((name) => !Object.hasOwn(table, name));
  if (unknown !== undefined) throw new InvalidArgumentError(`"${unknown}" is not one of ${choices(table)}.`);
  return names;
};

const upTo = (most: number) => (text: string) => {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= most) return Number(text);
  throw new InvalidArgumentError(`It must be a whole number from 1 to ${most}.`);
};

function existingFile(path: string): string {
  if (!existsSync(path)) throw new InvalidArgumentError('There is no such file.');
  return resolve(path);
}

const command = new Command('npm run bench --')
  .description('Measures Holdfast and its alternatives against a real API server. See docs/performance.md.')
  .option('--only <rows>', `a comma list of ${choices(ROWS)}`, someOf(ROWS))
  .option('--subjects <names>', `a comma list of ${choices(SUBJECTS)}`, someOf(SUBJECTS))
  .option('--yurthub <file>', "YurtHub's binary; without it YurtHub is left out", existingFile)
  .option('--samples <count>', 'samples of each timed figure', upTo(99), 5)
  .option('--window <seconds>', 'how long a real node idles for each sample of its day', upTo(86_400), 300)
  .option('--out <dir>', 'where the table, the JSON and the chart go', 'build/bench')
  .parse();
const options = command.opts<{
  only?: string[];
  subjects?: string[];
  yurthub?: string;
  samples: number;
  window: number;
  out: string;
}>();

const launchers = new Map<SubjectName, Launcher>([
  ['direct', direct],
  ['kubectl-proxy', kubectlProxy],
  ['bare-node', bareNode],
  ['holdfast', holdfast],
]);
const { yurthub } = options;
if (yurthub) launchers.set('yurthub', (setting) => yurtHub(yurthub, setting));
else if (options.subjects?.includes('yurthub')) command.error('error: the subject yurthub needs --yurthub <file>');
for (const name of launchers.keys()) if (options.subjects?.includes(name) === false) launchers.delete(name);
const subjects = [...launchers.keys()];

const diskDir = await mkdtemp(join(tmpdir(), 'holdfast-bench-'));
const memoryDir = await mkdtemp('/dev/shm/holdfast-bench-');
const removeDirs = deferCleanup(['rm', '-rf', diskDir, memoryDir]);
// Only the subjects get the disk. etcd stalls for seconds on one that a hub keeps busy.
process.env.TMPDIR = memoryDir;
const world = await createWorld();
const { samples, window: windowSeconds } = options;
const plan = { launchers, samples, windowSeconds, yurtHubBinary: yurthub, diskDir, memoryDir };
const results: RowResult[] = [];
let table = '';
try {
  for (const [name, row] of Object.entries(ROWS)) {
    if (options.only ? !options.only.includes(name) : ON_REQUEST.includes(name)) continue;
    const stage = new Stage(world, plan);
    const start = performance.now();
    await row(stage);
    const seconds = Math.round((performance.now() - start) / 1000);
    const { figures, failures } = stage;
    for (const { subject } of failures) for (const figure of figures) figure.discard(subject);
    results.push({ name, seconds, figures, failures });
    // After every row, so that a run cut short keeps what it has measured.
    table = await writeResults(options.out, results, subjects);
    console.error(`${name} took ${seconds} s\n${markdownTable(figures, subjects)}`);
  }
} finally {
  await world.stop();
  await removeDirs();
}
console.log(table);
console.error(`Wrote results.md, results.json and performance.svg in ${options.out}`);
if (results.some(({ failures }) => failures.length > 0)) process.exitCode = 1;
