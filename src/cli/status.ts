import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { Status } from '../admin/status.js';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from '../hub/settings.js';
import { adminFlags, rootDirFlag } from './flags.js';
import { EXIT_CODES, jsonText, outputFlag, print } from './terminal.js';

const PATIENCE_MS = 20_000;

type Options = Pick<ServeOptions, 'rootDir' | 'bindAddress' | 'servePort'> & { readonly output: 'table' | 'json' };

export function addStatusCommand(program: Command): void {
  const command = program
    .command('status')
    .description('say whether this node would come back if it rebooted offline now')
    .addHelpText('after', '\nExits with 0 for yes, 2 for no, 3 for unknown, and 1 if the hub cannot be asked.');
  for (const option of [rootDirFlag(), ...adminFlags(), outputFlag()]) command.addOption(option);
  command.action(async (options: Options) => {
    const status = await fetchStatus(options);
    const { statusText } = await import('./status-text.js');
    print(options.output === 'json' ? jsonText(status) : statusText(status));
    process.exitCode = EXIT_CODES[status.verdict.answer];
  });
}

/** The admin port serves a user who is not root, and a hub whose disk could not take its socket. */
async function fetchStatus({ rootDir, bindAddress: host, servePort: port }: Options): Promise<Status> {
  const { askControl, askHub, Unreachable } = await import('./hub-client.js');
  const unlessUnreachable = (error: unknown): undefined => {
    if (!(error instanceof Unreachable)) throw error;
  };
  const full = await askControl<Status>(resolve(rootDir), '/status', PATIENCE_MS).catch(unlessUnreachable);
  if (full) return full;
  const open = await askHub<Status>({ host, port, path: '/v1/status' }, PATIENCE_MS).catch(unlessUnreachable);
  if (!open?.verdict) {
    throw new InputError(
      `no hub answers in ${rootDir} or on ${host}, port ${port}; start it, or set --root-dir or --serve-port`,
    );
  }
  process.stderr.write(
    `holdfast: this is from the admin port, which names no pods; run it as root, with the hub's --root-dir\n`,
  );
  return open;
}
