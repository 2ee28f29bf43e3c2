import { createReadStream } from 'node:fs';
import type { Command } from 'commander';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from '../hub/settings.js';
import { collect } from '../kube/limits.js';
import { reasonOf } from '../pki/files.js';
import { certDirFlag, duration, flag, kubeconfigFlag, serverAddrFlag } from './flags.js';
import { print, printable, timeText } from './terminal.js';

const MAX_TOKEN_BYTES = 4096;

type Options = Pick<ServeOptions, 'kubeconfig' | 'kubeletCertDir' | 'serverAddr' | 'nodeName'> & {
  readonly tokenFile?: string;
  readonly approvalTimeout: number;
};

export function addRejoinCommand(program: Command): void {
  const command = program
    .command('rejoin')
    .description("replace the node's expired certificate, with a bootstrap token");
  const flags = [
    flag('--token-file <file>', 'where the token is, in place of standard input'),
    flag('--approval-timeout <time>', 'how long to wait for the certificate', duration, '5m'),
    kubeconfigFlag(),
    certDirFlag(),
    serverAddrFlag(),
    flag('--node-name <name>', "this node's name, if its certificate is lost"),
  ];
  for (const option of flags) command.addOption(option);
  command.action(async (options: Options) => {
    const { rejoinCluster } = await import('../membership/bootstrap.js');
    const { nodeName, expiresAtMs } = await rejoinCluster({
      ...options,
      token: await readToken(options.tokenFile),
      certDir: options.kubeletCertDir,
      servers: options.serverAddr,
      timeoutMs: options.approvalTimeout,
      onWaiting: (what) => process.stderr.write(`holdfast: ${printable(what)}\n`),
    });
    print(`${nodeName} has a new certificate, valid until ${timeText(expiresAtMs)}. Nothing needs a restart.\n`);
  });
}

/** Never from the command line, which every user of the machine can read. */
export async function readToken(file: string | undefined): Promise<string> {
  if (file === undefined && process.stdin.isTTY) return askForToken();
  const bytes = await collect(file === undefined ? process.stdin : createReadStream(file), MAX_TOKEN_BYTES).catch(
    (error: unknown) => {
      throw new InputError(`cannot read a token from ${file ?? 'standard input'} (${reasonOf(error)})`);
    },
  );
  return bytes.toString();
}

/** With no output of its own, readline echoes nothing. */
async function askForToken(): Promise<string> {
  const { createInterface } = await import('node:readline');
  const lines = createInterface({ input: process.stdin, terminal: true });
  process.stderr.write('Bootstrap token: ');
  const { value = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  process.stderr.write('\n');
  return value;
}
