import { BlockList } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { ClusterApi } from '../autonomy/cluster-api.js';
import { AutonomyController } from '../autonomy/controller.js';
import { Mirror } from '../autonomy/mirror.js';
import { type NodeRecord, readNode } from '../autonomy/node-record.js';
import { type Address, addressText } from '../base/address.js';
import { InputError } from '../base/input-error.js';
import { podCredentials } from '../fleet/client-config.js';
import { Rollout } from '../fleet/rollout.js';
import { clusterCaOf } from '../pki/credential.js';
import { CredentialFiles } from '../pki/credential-files.js';
import { reasonOf } from '../pki/files.js';
import { certificatesIn } from '../pki/pem.js';
import { readOperatorFile, readOperatorPair } from '../pki/serving-certificate.js';
import { Egress } from '../tunnel/egress.js';
import { route } from '../tunnel/router.js';
import { type ServerTls, TunnelServer } from '../tunnel/tunnel-server.js';

const TLS_POLL_MS = 2000;

export interface CloudFlags extends Partial<TunnelFlags> {
  readonly kubeconfig?: string | undefined;
  readonly kubeletPort: number;
  readonly enableAutonomy: boolean;
  readonly replaceDeadAfter?: number | undefined;
  readonly rolloutNamespace?: string | undefined;
  readonly rolloutAtOnce: number;
  readonly logLevel: string;
}

interface TunnelFlags {
  readonly tunnelListen: Address;
  readonly egressSocket: string;
  readonly tlsCertFile: string;
  readonly tlsPrivateKeyFile: string;
  readonly clientCaFile?: string | undefined;
  readonly edgeCidr?: BlockList | undefined;
  readonly kubeletPort: number;
}

export interface CloudSide {
  readonly tunnelPort?: number | undefined;
  stop(): void;
}

interface Cluster {
  readonly credentials: CredentialFiles;
  readonly nodes: Mirror<NodeRecord>;
  readonly autonomy: AutonomyController | undefined;
}

/** Nothing here waits for the API server, which may itself need the egress socket in order to start. */
export async function startCloud(flags: CloudFlags, log: Logger): Promise<CloudSide> {
  const {
    kubeconfig,
    rolloutNamespace: namespace,
    rolloutAtOnce: atOnce,
    replaceDeadAfter: replaceDeadAfterMs,
  } = flags;
  const tunnelFlags = tunnelFlagsOf(flags);
  if (!tunnelFlags && !flags.enableAutonomy && !namespace) {
    throw new InputError('there is nothing to do; give --tunnel-listen or --rollout-namespace, or enable autonomy');
  }
  if (replaceDeadAfterMs && !flags.enableAutonomy) {
    throw new InputError('--replace-dead-after does nothing with --enable-autonomy=false; leave one of them out');
  }
  const credentials = await (kubeconfig ? CredentialFiles.open(kubeconfig, log) : podCredentials(log));
  const api = new ClusterApi(credentials, 'holdfast-cloud', log);
  const nodes = new Mirror({ api, log, resource: 'nodes', read: readNode });
  const autonomy = flags.enableAutonomy ? new AutonomyController({ api, nodes, log, replaceDeadAfterMs }) : undefined;
  const rollout = namespace ? new Rollout({ api, nodes, log, namespace, atOnce }) : undefined;
  // With no tunnel, nothing else keeps the process alive while the API server is away.
  const alive = setInterval(() => {}, 2 ** 30);
  let tunnel: CloudSide | undefined;
  const stop = (): void => {
    clearInterval(alive);
    for (const part of [tunnel, rollout, autonomy, nodes, api]) part?.stop();
    credentials.close();
  };
  try {
    tunnel = tunnelFlags && (await startTunnel(tunnelFlags, { credentials, nodes, autonomy }, log));
    return { tunnelPort: tunnel?.tunnelPort, stop };
  } catch (error) {
    stop();
    throw error;
  }
}

function tunnelFlagsOf(flags: CloudFlags): TunnelFlags | undefined {
  const { tunnelListen, egressSocket, tlsCertFile, tlsPrivateKeyFile } = flags;
  if (tunnelListen && egressSocket && tlsCertFile && tlsPrivateKeyFile) {
    return { ...flags, tunnelListen, egressSocket, tlsCertFile, tlsPrivateKeyFile };
  }
  const needed = Object.entries({
    '--tunnel-listen': tunnelListen,
    '--egress-socket': egressSocket,
    '--tls-cert-file': tlsCertFile,
    '--tls-private-key-file': tlsPrivateKeyFile,
  });
  const missing = needed.flatMap(([name, value]) => (value ? [] : name));
  if (missing.length === needed.length && !flags.edgeCidr && !flags.clientCaFile) return undefined;
  throw new InputError(`the tunnel also needs ${missing.join(', ')}`);
}

async function startTunnel(flags: TunnelFlags, cluster: Cluster, log: Logger): Promise<CloudSide> {
  const { credentials, nodes, autonomy } = cluster;
  let tls = await readTls(flags, clusterCaOf(credentials.current));
  const tunnels = new TunnelServer(tls, log);
  const routing = { kubeletPort: flags.kubeletPort, edgeRanges: flags.edgeCidr ?? new BlockList(), nodes, tunnels };
  const egress = new Egress({
    log,
    route: (target) => route(target, routing),
    status: () => ({
      nodes: { count: nodes.items.size, problem: nodes.problem },
      autonomy: autonomy?.status ?? 'off',
      tunnels: tunnels.status,
    }),
  });

  let tlsProblem: string | undefined;
  const renewal = setInterval(async () => {
    try {
      const next = await readTls(flags, clusterCaOf(credentials.current));
      if (!isDeepStrictEqual(next, tls)) tunnels.useTls(next);
      [tls, tlsProblem] = [next, undefined];
    } catch (error) {
      if (reasonOf(error) !== tlsProblem) log.warn({ problem: reasonOf(error) }, 'keeping the old certificates');
      tlsProblem = reasonOf(error);
    }
  }, TLS_POLL_MS);

  const stop = (): void => {
    clearInterval(renewal);
    for (const part of [egress, tunnels]) part.close();
  };
  try {
    const tunnelPort = await tunnels.listen(flags.tunnelListen).catch((error: unknown) => {
      const what = `--tunnel-listen ${addressText(flags.tunnelListen)}`;
      throw new InputError(
        `cannot listen on ${what} (${reasonOf(error)}); give a free port on one of this host's addresses`,
      );
    });
    await egress.listen(flags.egressSocket);
    return { tunnelPort, stop };
  } catch (error) {
    stop();
    throw error;
  }
}

async function readTls(flags: TunnelFlags, clusterCa: string): Promise<ServerTls> {
  const { tlsCertFile, tlsPrivateKeyFile, clientCaFile } = flags;
  const pair = await readOperatorPair(tlsCertFile, tlsPrivateKeyFile);
  if (clientCaFile === undefined && clusterCa === '') {
    throw new InputError('the kubeconfig names no CA; give --client-ca-file the CA that signs nodes');
  }
  const ca = clientCaFile === undefined ? clusterCa : await readOperatorFile('--client-ca-file', clientCaFile);
  if (certificatesIn(ca).certificates.length === 0) {
    throw new InputError(`--client-ca-file ${clientCaFile} holds no PEM certificate; name the CA that signs nodes`);
  }
  return { cert: pair.cert, key: pair.key, ca };
}
