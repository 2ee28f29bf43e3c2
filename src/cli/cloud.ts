import { BlockList, isIP } from 'node:net';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { type Address, parseAddress } from '../tunnel/address.js';

export interface CloudFlags {
  readonly kubeconfig: string;
  readonly tunnelListen: Address;
  readonly egressSocket: string;
  readonly tlsCertFile: string;
  readonly tlsPrivateKeyFile: string;
  readonly clientCaFile?: string | undefined;
  readonly edgeCidr?: BlockList | undefined;
  readonly kubeletPort: number;
  readonly enableAutonomy: boolean;
  readonly logLevel: string;
}

function flag(usage: string, description: string): Option {
  const option = new Option(usage, description);
  return option.env(`HOLDFAST_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

function listenAddress(text: string): Address {
  const address = parseAddress(text);
  if (!address) throw new InvalidArgumentError('Write it as HOST:PORT, such as 0.0.0.0:10262 or [::]:10262.');
  return address;
}

export function edgeRanges(text: string, ranges = new BlockList()): BlockList {
  for (const cidr of text.split(',').filter(Boolean)) {
    const [, ip = '', bits] = /^\s*([^/]+)\/(\d{1,3})\s*$/.exec(cidr) ?? [];
    const family = isIP(ip);
    if (!family || Number(bits) > (family === 4 ? 32 : 128)) {
      throw new InvalidArgumentError('Write each range as ADDRESS/BITS, such as 192.168.0.0/16 or fd00::/8.');
    }
    ranges.addSubnet(ip, Number(bits), family === 4 ? 'ipv4' : 'ipv6');
  }
  return ranges;
}

function port(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('Give a port from 1 to 65535.');
}

function onOrOff(text: string): boolean {
  if (text === 'true' || text === 'false') return text === 'true';
  throw new InvalidArgumentError('Give true or false.');
}

export function addCloudCommand(program: Command): void {
  const required = [
    flag('--kubeconfig <file>', 'a credential with the rights in deploy/cloud/rbac.yaml, and the cluster CA'),
    flag('--tunnel-listen <host:port>', 'where hubs connect').argParser(listenAddress),
    flag('--egress-socket <path>', "the unix socket that the API server's egress selector names"),
    flag('--tls-cert-file <file>', 'a serving certificate from the cluster CA, for the name that hubs dial'),
    flag('--tls-private-key-file <file>', 'its key'),
  ].map((option) => option.makeOptionMandatory());
  const optional = [
    flag('--client-ca-file <file>', "the CA of nodes' certificates (default: the kubeconfig's)"),
    flag('--edge-cidr <cidr,...>', 'node addresses that may be tunnelled').argParser<BlockList>(edgeRanges),
    flag('--kubelet-port <port>', 'the only port that is tunnelled').argParser(port).default(10250),
    flag('--enable-autonomy [bool]', 'keep the pods of annotated nodes from eviction').argParser(onOrOff).default(true),
    flag('--log-level <level>', 'the least that is logged').choices(['debug', 'info', 'warn', 'error']).default('info'),
  ];
  const command = program
    .command('cloud')
    .description('run beside an API server: tunnel to kubelets behind NAT, and keep their pods through outages')
    .action(async (flags: CloudFlags) => {
      const [{ pino }, { startCloud }] = await Promise.all([import('pino'), import('./cloud-side.js')]);
      const log = pino({ level: flags.logLevel }, pino.destination(2));
      const cloud = await startCloud(flags, log);
      for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, cloud.stop);
      log.info({ tunnelPort: cloud.tunnelPort, egressSocket: flags.egressSocket }, 'listening');
    });
  for (const option of [...required, ...optional]) command.addOption(option);
}
