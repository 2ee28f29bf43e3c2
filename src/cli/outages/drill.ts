import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { DrillReport } from '../../admin/drill.js';
import { InputError } from '../../base/input-error.js';
import { span } from '../../base/words.js';
import { duration, flag, rootDirFlag } from '../flags.js';
import { jsonText, outputFlag, print } from '../terminal.js';

const PATIENCE_MS = 30_000;
const POLL_MS = 500;
// The report should say that the link is back, but a link that has really failed meanwhile is not waited for.
const RETURN_MS = 30_000;

interface Options {
  readonly rootDir: string;
  readonly for?: number;
  readonly end?: true;
  readonly allowEvictions?: true;
  readonly output: 'table' | 'json';
}

export function addDrillCommand(program: Command): void {
  program
    .command('drill')
    .description('rehearse an outage: the hub acts as if the link were down, and then says what failed')
    .addHelpText('after', '\nExits with 0 if no pod was affected, 2 if one was, and 1 if there was no drill.')
    .addOption(flag('--for <time>', 'how long, such as 10m', duration))
    .addOption(flag('--end', 'end the drill now, and print its report').conflicts('for'))
    .addOption(flag('--allow-evictions', 'go on though Kubernetes would evict pods in that time'))
    .addOption(rootDirFlag())
    .addOption(outputFlag())
    .action(drill);
}

async function drill(options: Options): Promise<void> {
  if (!options.for && !options.end) throw new InputError('say how long the drill is to last, as in --for 10m');
  const { askRunningHub } = await import('../hub-client.js');
  const ask = (query: string): Promise<DrillReport> =>
    askRunningHub(resolve(options.rootDir), `/drill?${query}`, PATIENCE_MS);

  let ending = options.end === true;
  process.once('SIGINT', () => {
    ending = true;
  });
  let report = await ask(options.for ? `ms=${options.for}${options.allowEvictions ? '&allow-evictions' : ''}` : 'end');
  if (options.for) {
    process.stderr.write(`The hub acts as if the link were down, for ${span(options.for)}. Ctrl-C ends it sooner.\n`);
  }
  const poll = async (): Promise<DrillReport> => sleep(POLL_MS).then(() => ask(ending ? 'end' : ''));
  while (report.running) report = await poll();
  const deadlineMs = performance.now() + RETURN_MS;
  while (report.outage && report.outage.endedAtMs === undefined && performance.now() < deadlineMs)
    report = await poll();

  const { drillText, failuresIn } = await import('./text.js');
  print(options.output === 'json' ? jsonText({ ...report, failures: failuresIn(report) }) : drillText(report));
  process.exitCode = failuresIn(report).length > 0 ? 2 : 0;
}
