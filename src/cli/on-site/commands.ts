import type { Command } from 'commander';
import { duration, flag, rootDirFlag } from '../flags.js';

interface Options {
  readonly rootDir: string;
  readonly namespace?: string;
  readonly timeout: number;
}

const load = () => import('./run.js');

export function addOnSiteCommands(program: Command): void {
  // What follows the flags of `kubectl` and `shell` belongs to the program that they run.
  program.enablePositionalOptions();
  program
    .command('kubectl')
    .description("run kubectl on this node's own pods, with or without a link; for root")
    .argument('[args...]', "kubectl's own, such as: get pods -A")
    .addOption(rootDirFlag())
    .passThroughOptions()
    .allowUnknownOption()
    .action(async (args: string[], { rootDir }: Options) => (await load()).runClient(rootDir, 'kubectl', args));
  program
    .command('shell')
    .description('run a shell, or a client such as k9s, with a KUBECONFIG for the same; for root')
    .argument('[command...]', 'what to run in place of $SHELL')
    .addOption(rootDirFlag())
    .passThroughOptions()
    .action(async ([command = process.env.SHELL || 'sh', ...args]: string[], { rootDir }: Options) =>
      (await load()).runClient(rootDir, command, args),
    );
  // Any other command still takes --version anywhere.
  program.enablePositionalOptions(['kubectl', 'shell'].includes(process.argv[2] ?? ''));
  program
    .command('restart')
    .description("restart a pod's containers, with or without a link; for root")
    .argument('<pod>', "the pod's name")
    .addOption(flag('-n, --namespace <name>', "the pod's namespace, if several on this node have that name"))
    .addOption(flag('--timeout <time>', 'how long to wait for the new containers', duration, '2m'))
    .addOption(rootDirFlag())
    .action(async (pod: string, { rootDir, namespace, timeout }: Options) =>
      (await load()).restart(rootDir, pod, namespace, timeout),
    );
}
