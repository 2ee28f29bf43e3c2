import type { Command } from 'commander';
import { adminFlags, rootDirFlag } from '../flags.js';
import type { BundleOptions } from './bundle.js';

export function addSupportBundleCommand(program: Command): void {
  const command = program
    .command('support-bundle')
    .description("gather the hub's status and logs into one file, with no secret")
    .argument('[file]', 'the .tar.gz to write; by default a new one in this directory');
  for (const option of [rootDirFlag(), ...adminFlags()]) command.addOption(option);
  command.action(async (file: string | undefined, options: BundleOptions) => {
    const { writeBundle } = await import('./bundle.js');
    await writeBundle(file, options);
  });
}
