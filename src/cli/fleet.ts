import type { Command } from 'commander';
import type { KubectlFlags } from '../fleet/client-config.js';
import type { EdgeNode } from '../fleet/edge-node.js';
import { flag } from './flags.js';
import { ageOf, counted, EXIT_CODES, jsonText, outputFlag, print, printable, span, table } from './terminal.js';

const EXIT_HELP = `
Exits with 0 if every node is up and says yes, 2 if any says no or can no longer
rejoin, 3 if any is down or unknown or there is none, and 1 if the cluster cannot
be asked.`;

interface Options extends KubectlFlags {
  readonly selector?: string;
  readonly output: 'table' | 'json';
}

export function addFleetCommand(program: Command): void {
  const command = program
    .command('fleet')
    .description("list the cluster's edge nodes, and whether each would survive an outage")
    .addHelpText('after', EXIT_HELP);
  const options = [
    flag('--kubeconfig <file>', 'in place of KUBECONFIG and ~/.kube/config'),
    flag('--context <name>', "in place of the kubeconfig's current context"),
    flag('-l, --selector <labels>', 'only the nodes with these labels, as in kubectl'),
    outputFlag(),
  ];
  for (const option of options) command.addOption(option);
  command.action(async (flags: Options) => {
    const [{ listFleet }, { answerFor }] = await Promise.all([
      import('../fleet/list-fleet.js'),
      import('../fleet/edge-node.js'),
    ]);
    const note = (text: string): unknown => process.stderr.write(`holdfast: ${printable(text)}\n`);
    const nodes = await listFleet(flags, note);
    const answer = answerFor(nodes);
    if (flags.output === 'json') print(jsonText({ answer, nodes }));
    else if (nodes.length > 0) print(fleetText(nodes));
    else note(flags.selector ? 'no edge node has those labels' : 'no Node has a hub, or the edge label');
    process.exitCode = EXIT_CODES[answer];
  });
}

function fleetText(nodes: readonly EdgeNode[]): string {
  const rows = nodes.map(
    ({ name, link, verdict, reason, version, autonomyDays: days, podsKeptSeconds: kept, lastHeard }) => [
      ...[name, link, verdict.toUpperCase(), reason || '-', version ?? '-'],
      days === null ? '-' : days < 0 ? 'expired' : `${days}d`,
      typeof kept === 'number' ? span(kept * 1000) : (kept ?? '-'),
      lastHeard ? `${ageOf(Date.parse(lastHeard))} ago` : 'never',
    ],
  );
  const count = (test: (node: EdgeNode) => boolean): number => nodes.filter(test).length;
  const verdicts = ['yes', 'no', 'unknown'].map((answer) => `${count(({ verdict }) => verdict === answer)} ${answer}`);
  const head = ['NAME', 'LINK', 'VERDICT', 'REASON', 'HUB', 'AUTONOMY', 'PODS-KEPT', 'LAST-HEARD'];
  const down = count(({ link }) => link === 'down');
  return `${table([head, ...rows])}\n${counted(nodes.length, 'edge node')}: ${verdicts.join(', ')}; ${down} down\n`;
}
