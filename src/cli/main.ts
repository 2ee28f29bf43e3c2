import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { InputError } from '../base/input-error.js';
import { unitSettings } from '../install/settings.js';
import { addCacheCommand } from './cache.js';
import { addCloudCommand } from './cloud.js';
import { addFleetCommand } from './fleet.js';
import { addInstallCommands } from './install/commands.js';
import { addJoinCommands } from './join.js';
import { addKubeconfigCommand } from './kubeconfig.js';
import { addOnSiteCommands } from './on-site/commands.js';
import { addOutagesCommand } from './outages/command.js';
import { addDrillCommand } from './outages/drill.js';
import { addServeCommand } from './serve.js';
import { addStatusCommand } from './status.js';
import { addSupportBundleCommand } from './support/command.js';

const { version, description } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));

// These are not about this node, and the hub's --kubeconfig would be the wrong one for them.
const CLUSTER_COMMANDS = ['cloud', 'fleet'];
if (!CLUSTER_COMMANDS.includes(process.argv[2] ?? '')) {
  for (const [name, value] of Object.entries(unitSettings())) process.env[name] ??= value;
}

const program = new Command('holdfast').description(description).version(version);
const oneLine = (text: string): string => text.trim().replace(/\p{Cc}+/gu, ' ');
program.configureOutput({
  outputError: (text, write) => write(`holdfast: ${oneLine(text.replace(/^error: /, ''))}\n`),
});
// Each command loads what it needs when it runs, so that the hub carries no other command's code.
addInstallCommands(program);
addServeCommand(program);
addKubeconfigCommand(program);
addStatusCommand(program);
addJoinCommands(program);
addOutagesCommand(program);
addDrillCommand(program);
addSupportBundleCommand(program);
addCacheCommand(program);
addCloudCommand(program);
addFleetCommand(program);
addOnSiteCommands(program);

program.parseAsync().catch((error: unknown) => {
  if (!(error instanceof InputError)) throw error;
  program.error(error.message);
});
