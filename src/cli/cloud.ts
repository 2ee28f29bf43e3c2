import { BlockList, isIP } from 'node:net';
import { type Command, InvalidArgumentError } from 'commander';
import { exitOnSignal } from '../base/stop-signal.js';
import type { CloudFlags } from './cloud-side.js';
import { duration, flag, hostPort, list, logLevelFlag, port, toggle } from './flags.js';

export function edgeRanges(text: string): BlockList {
  const ranges = new BlockList();
  for (const cidr of list(text)) {
    const [, ip = '', bits] = /^([^/]+)\/(\d{1,3})$/.exec(cidr) ?? [];
    const family = isIP(ip);
    if (!family || Number(bits) > (family === 4 ? 32 : 128)) {
      throw new InvalidArgumentError('Give ranges such as 192.168.0.0/16 or fd00::/8, with commas between them.');
    }
    ranges.addSubnet(ip, Number(bits), family === 4 ? 'ipv4' : 'ipv6');
  }
  return ranges;
}

function count(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number, 1 or more.');
}

export function addCloudCommand(program: Command): void {
  const options = [
    flag('--kubeconfig <file>', "a credential and the cluster's CA, in place of the pod's service account"),
    flag('--tunnel-listen <host:port>', 'where hubs connect; without it there is no tunnel', hostPort),
    flag('--egress-socket <path>', "the unix socket that the API server's egress selector names"),
    flag('--tls-cert-file <file>', "a serving certificate from the cluster's CA, for the name that hubs dial"),
    flag('--tls-private-key-file <file>', 'the key of --tls-cert-file'),
    flag('--client-ca-file <file>', "the CA of nodes' certificates, in place of the kubeconfig's"),
    flag('--edge-cidr <cidrs>', 'node addresses that may be tunnelled', edgeRanges),
    flag('--kubelet-port <port>', 'the only port that is tunnelled', port, '10250'),
    toggle('--enable-autonomy', "whether annotated nodes' pods are kept from eviction", 'true'),
    flag('--replace-dead-after <duration>', "let a node's pods go this long after its site finds it dead", duration),
    flag('--rollout-namespace <name>', "give turns to the chart's installer pods in this namespace"),
    flag('--rollout-at-once <count>', 'how many nodes may install at a time', count, '3'),
    logLevelFlag(),
  ];
  const command = program
    .command('cloud')
    .description(
      "run in the cluster: keep edge nodes' pods through outages, tunnel to their kubelets, and pace installs",
    )
    .action(async (flags: CloudFlags) => {
      const [{ openLog }, { startCloud }] = await Promise.all([
        import('../base/open-log.js'),
        import('./cloud-side.js'),
      ]);
      const log = openLog(flags.logLevel);
      const cloud = await startCloud(flags, log);
      exitOnSignal(cloud.stop);
      const { tunnelPort } = cloud;
      log.info({ tunnelPort, egressSocket: flags.egressSocket }, tunnelPort ? 'listening' : 'started');
    });
  for (const option of options) command.addOption(option);
}
