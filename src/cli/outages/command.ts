import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { OutageReport } from '../../outbox/outages/outage.js';
import { rootDirFlag } from '../flags.js';
import { jsonText, outputFlag, print } from '../terminal.js';

const PATIENCE_MS = 20_000;

export function addOutagesCommand(program: Command): void {
  program
    .command('outages')
    .description('list the latest outages, and what happened on this node in each')
    .addOption(rootDirFlag())
    .addOption(outputFlag())
    .action(async ({ rootDir, output }: { rootDir: string; output: 'table' | 'json' }) => {
      const { askRunningHub } = await import('../hub-client.js');
      const outages = await askRunningHub<OutageReport[]>(resolve(rootDir), '/outages', PATIENCE_MS);
      const { outagesText } = await import('./text.js');
      print(output === 'json' ? jsonText({ outages }) : outagesText(outages));
    });
}
