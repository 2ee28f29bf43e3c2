import { fileURLToPath } from 'node:url';
import { type Command, InvalidArgumentError, type Option } from 'commander';
import { InputError } from '../../base/input-error.js';
import type { Variables } from '../../base/unit-file.js';
import type { Joining } from '../../install/node.js';
import { duration, flag, list, urls } from '../flags.js';
import { type ClusterCaOptions, clusterCaFlags, clusterOf, readToken, tokenFileFlag } from '../join.js';
import { serveFlags } from '../serve.js';
import { print } from '../terminal.js';

interface Options extends ClusterCaOptions {
  readonly dryRun?: boolean;
  readonly timeout: number;
  readonly keepPods?: string[];
  readonly set?: Variables;
  readonly join?: URL;
  readonly tokenFile?: string;
}

function setting(text: string, earlier: Variables | undefined): Variables {
  const [, name, value = ''] = /^([A-Za-z_]\w*)=(\P{Cc}*)$/u.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('Give NAME=VALUE on one line, such as HOLDFAST_CACHE_SIZE=2Gi.');
  if (/^HOLDFAST_(?!NETWORK_|CLUSTER_DNS$)/.test(name) && !serveFlags().some(({ envVar }) => envVar === name)) {
    throw new InvalidArgumentError('The hub has no such setting; "holdfast serve --help" lists them.');
  }
  return { ...earlier, [name]: value };
}

function pods(text: string): string[] {
  if (list(text).every((name) => /^[^/]+\/[^/]+$/.test(name))) return list(text);
  throw new InvalidArgumentError('Give NAMESPACE/NAME, with commas between several.');
}

function server(text: string): URL {
  const [url, ...others] = urls(text.includes('://') ? text : `https://${text}`);
  if (!url || others.length > 0) throw new InvalidArgumentError('Give one address, such as 10.0.0.1:6443.');
  return url;
}

const timeoutFlag = (): Option => flag('--timeout <time>', 'how long any one step may take', duration, '5m');
const commonFlags = (): Option[] => [
  flag('--dry-run', 'check, print the steps, and change nothing'),
  flag('--keep-pods <namespace/name,...>', 'pods not to restart; a name may end in *', pods),
  timeoutFlag(),
];

export function addInstallCommands(program: Command): void {
  const install = program
    .command('install')
    .description("put this node behind this release's hub, or leave it as it was")
    .addHelpText(
      'after',
      '\nExits with 0 if kubelet is healthy behind the hub, whatever the verdict, and with 1 if not.',
    )
    .action(runInstall);
  const flags = [
    flag('--set <name=value>', 'a setting for /etc/default/holdfast; may be repeated', setting),
    ...commonFlags(),
    flag('--join <server>', 'join this API server first, with a bootstrap token', server),
    ...clusterCaFlags(),
    tokenFileFlag(),
  ];
  for (const option of flags) install.addOption(option);

  const uninstall = program.command('uninstall').description('take this node back out, and remove the hub');
  for (const option of commonFlags()) uninstall.addOption(option);
  uninstall.action(async ({ timeout, keepPods = [], dryRun = false }: Options) => {
    const node = await nodeToChange(timeout, dryRun);
    await (await import('../../install/uninstall.js')).uninstall(node, { keepPods, dryRun }).catch(inOneLine);
  });

  // For holdfast-undo.service, which holds the lock.
  program
    .command('undo-install', { hidden: true })
    .option('--before-kubelet')
    .addOption(timeoutFlag())
    .action(async ({ timeout, beforeKubelet }: Options & { beforeKubelet?: boolean }) => {
      const node = (await import('./this-node.js')).thisNode(timeout);
      const record = (await import('../../install/undo-record.js')).UndoRecord.on(node.disk);
      const { goBack, goBackBeforeKubelet } = await import('../../install/go-back.js');
      if (record) await (beforeKubelet ? goBackBeforeKubelet : goBack)(node, record);
    });
}

async function runInstall(options: Options): Promise<void> {
  const { timeout, dryRun = false, set = {}, keepPods = [] } = options;
  const { Release } = await import('../../install/machine/release.js');
  // Only the bundle runs this, and it is in dist/cli.
  const release = await Release.in(fileURLToPath(new URL('../..', import.meta.url)).replace(/\/$/, ''));
  const wishes = { release, set, keepPods, joining: await joiningOf(options) };
  const node = await nodeToChange(timeout, dryRun);
  const { install, rehearse } = await import('../../install/install.js');
  if (dryRun) return rehearse(node, wishes).catch(inOneLine);
  process.once('SIGINT', () => {
    process.stderr.write('\nholdfast: what has been done is being undone; see "journalctl -fu holdfast-undo"\n');
    process.exit(1);
  });
  const { verdictText } = await import('../status-text.js');
  print(`\n${verdictText(await install(node, wishes).catch(inOneLine))}`);
}

async function nodeToChange(timeoutMs: number, dryRun: boolean) {
  const node = (await import('./this-node.js')).thisNode(timeoutMs);
  if (!dryRun) await (await import('../../install/machine/lock.js')).lockUntilExit();
  return node;
}

/** A system error names its call and its path, which is all that there is to say. */
function inOneLine(error: NodeJS.ErrnoException): never {
  throw error.syscall ? new InputError(error.message) : error;
}

async function joiningOf(options: Options): Promise<Joining | undefined> {
  return options.join && { ...(await clusterOf(options.join, options)), token: await readToken(options.tokenFile) };
}
