import { createReadStream } from 'node:fs';
import { hostname } from 'node:os';
import { type Command, InvalidArgumentError, type Option } from 'commander';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from '../hub/settings.js';
import { collect } from '../kube/limits.js';
import { reasonOf } from '../pki/files.js';
import { certDirFlag, duration, flag, kubeconfigFlag, list, serverAddrFlag, urls } from './flags.js';
import { print, printable, timeText } from './terminal.js';

const MAX_TOKEN_BYTES = 4096;

export interface ClusterCaOptions {
  readonly certificateAuthority?: string;
  readonly discoveryTokenCaCertHash?: string[];
}

type Options = ClusterCaOptions &
  Pick<ServeOptions, 'kubeconfig' | 'kubeletCertDir' | 'serverAddr' | 'nodeName'> & {
    readonly tokenFile?: string;
    readonly approvalTimeout: number;
  };

function keyHashes(text: string, earlier: string[] = []): string[] {
  const hashes = list(text.toLowerCase());
  if (hashes.every((hash) => /^sha256:[0-9a-f]{64}$/.test(hash)))
    return [...earlier, ...hashes.map((hash) => hash.slice(7))];
  throw new InvalidArgumentError(
    'Give sha256: and 64 hex digits, as "kubeadm token create --print-join-command" does.',
  );
}

export const clusterCaFlags = (): Option[] => [
  flag('--discovery-token-ca-cert-hash <hash>', "the cluster's CA, as kubeadm names it", keyHashes),
  flag('--certificate-authority <file>', "the cluster's CA itself, in place of its hash"),
];

export const tokenFileFlag = (): Option =>
  flag('--token-file <file>', 'where the bootstrap token is, in place of standard input');

const bootstrapFlags = (): Option[] => [
  tokenFileFlag(),
  flag('--approval-timeout <time>', 'how long to wait for the certificate', duration, '5m'),
  certDirFlag(),
];

const bootstrapOf = async (options: Options) => ({
  kubeconfig: options.kubeconfig,
  token: await readToken(options.tokenFile),
  certDir: options.kubeletCertDir,
  servers: options.serverAddr,
  timeoutMs: options.approvalTimeout,
  onWaiting: (what: string) => process.stderr.write(`holdfast: ${printable(what)}\n`),
});

export function addJoinCommands(program: Command): void {
  const join = program.command('join').description('get a new node its certificate, with a bootstrap token');
  const joinFlags = [
    flag('--kubeconfig <file>', "the node's kubeconfig, which this writes", undefined, '/etc/kubernetes/kubelet.conf'),
    flag('--server-addr <urls>', 'the API servers; the kubeconfig names the first', urls).makeOptionMandatory(),
    ...clusterCaFlags(),
    flag('--node-name <name>', "this node's name, if not its host name"),
  ];
  for (const option of [...joinFlags, ...bootstrapFlags()]) join.addOption(option);
  join.action(async (options: Options) => {
    const { joinCluster } = await import('../membership/bootstrap.js');
    const { nodeName, expiresAtMs } = await joinCluster({
      cluster: await clusterOf(options.serverAddr?.[0], options),
      nodeName: options.nodeName ?? hostname().toLowerCase(),
      ...(await bootstrapOf(options)),
    });
    print(`${nodeName} has a certificate, valid until ${timeText(expiresAtMs)}. Wrote ${options.kubeconfig}.\n`);
  });

  const rejoin = program
    .command('rejoin')
    .description("replace the node's expired certificate, with a bootstrap token");
  const nameFlag = flag('--node-name <name>', "this node's name, if its certificate is lost");
  for (const option of [kubeconfigFlag(), serverAddrFlag(), nameFlag, ...bootstrapFlags()]) rejoin.addOption(option);
  rejoin.action(async (options: Options) => {
    const { rejoinCluster } = await import('../membership/bootstrap.js');
    const { nodeName, expiresAtMs } = await rejoinCluster({
      nodeName: options.nodeName,
      ...(await bootstrapOf(options)),
    });
    print(`${nodeName} has a new certificate, valid until ${timeText(expiresAtMs)}. Nothing needs a restart.\n`);
  });
}

export async function clusterOf(url: URL | undefined, options: ClusterCaOptions) {
  const { certificateAuthority, discoveryTokenCaCertHash: hashes } = options;
  const { discoverClusterCa, readClusterCa } = await import('../membership/cluster-ca.js');
  if (!url) throw new InputError('give the API server with --server-addr https://HOST:PORT');
  if (certificateAuthority) return { server: url.origin, ca: await readClusterCa(certificateAuthority) };
  if (hashes?.length) return { server: url.origin, ca: await discoverClusterCa(url, hashes) };
  throw new InputError("give the cluster's CA with --discovery-token-ca-cert-hash or --certificate-authority");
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
