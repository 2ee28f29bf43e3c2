import { resolve } from 'node:path';
import { Command } from 'commander';
import type { Status } from '../../admin/status.js';
import { InputError } from '../../base/input-error.js';
import type { Variables } from '../../base/unit-file.js';
import type { ServeOptions } from '../../hub/settings.js';
import { Disk } from '../../install/machine/disk.js';
import { runWithin, Systemd } from '../../install/machine/systemd.js';
import type { Node } from '../../install/node.js';
import { PROXY_VARIABLES } from '../../install/plan/hub-files.js';
import { RunningNode } from '../../install/running/running-node.js';
import { askControl } from '../hub-client.js';
import { serveFlags } from '../serve.js';
import { printable } from '../terminal.js';

const STATUS_PATIENCE_MS = 60_000;

/** The hub's options under these variables alone. What the operator's shell has set, the unit would not have. */
export function serveOptionsOf(settings: Variables): ServeOptions {
  const shell = process.env;
  process.env = { ...settings };
  try {
    const serve = new Command().exitOverride().configureOutput({ writeErr: () => {} });
    for (const option of serveFlags()) serve.addOption(option);
    const options = serve.parse([], { from: 'user' }).opts<ServeOptions>();
    return { ...options, rootDir: resolve('/', options.rootDir), kubeconfig: resolve('/', options.kubeconfig) };
  } catch (error) {
    throw new InputError(`the hub would not start: ${(error as Error).message.replace(/^error: /, '')}`);
  } finally {
    process.env = shell;
  }
}

export function thisNode(timeoutMs: number): Node {
  if (process.getuid?.() !== 0) throw new InputError('this changes the node, so run it as root');
  process.umask(0o022);
  // A terminal that has gone must not end the command half way.
  process.stdout.on('error', () => {});
  const run = runWithin(timeoutMs);
  const node: Node = {
    ...{ run, timeoutMs, disk: new Disk(), systemd: new Systemd(run) },
    say: (line) => void process.stdout.write(`${process.uptime().toFixed(0).padStart(4)}s  ${printable(line)}\n`),
    running(settings) {
      const options = serveOptionsOf(settings);
      for (const name of PROXY_VARIABLES) process.env[name] = settings[name] ?? '';
      return new RunningNode(node, options, () =>
        askControl<Status>(options.rootDir, '/status', STATUS_PATIENCE_MS).catch(({ message }: Error) => {
          throw new Error(`the hub does not answer (${message})`);
        }),
      );
    },
  };
  return node;
}
