import { BlockList } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { ClusterApi } from '../autonomy/cluster-api.js';
import { AutonomyController } from '../autonomy/controller.js';
import { Mirror } from '../autonomy/mirror.js';
import { readNode } from '../autonomy/node-record.js';
import { type Address, addressText } from '../base/address.js';
import { InputError } from '../base/input-error.js';
import { clusterCaOf } from '../pki/credential.js';
import { CredentialFiles } from '../pki/credential-files.js';
import { reasonOf } from '../pki/files.js';
import { Login } from '../pki/login.js';
import { certificatesIn } from '../pki/pem.js';
import { readOperatorFile, readOperatorPair } from '../pki/serving-certificate.js';
import { Egress } from '../tunnel/egress.js';
import { route } from '../tunnel/router.js';
import { type ServerTls, TunnelServer } from '../tunnel/tunnel-server.js';
import { Upstream } from '../upstream/upstream.js';

const TLS_POLL_MS = 2000;
// The API server is next door, and may be slow when it is busy.
const TIMINGS = {
  probeAfterMs: 5000,
  idleProbeMs: 30_000,
  minPatienceMs: 15_000,
  maxPatienceMs: 15_000,
  maxReconnectMs: 3000,
};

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

export interface CloudSide {
  readonly tunnelPort: number;
  stop(): void;
}

/** Nothing here waits for the API server, which may itself need the egress socket in order to start. */
export async function startCloud(flags: CloudFlags, log: Logger): Promise<CloudSide> {
  const credentials = await CredentialFiles.open(flags.kubeconfig, log);
  const login = new Login(credentials, log);
  let tls = await readTls(flags, clusterCaOf(credentials.current));
  const upstream = new Upstream({
    servers: [new URL(credentials.current.server)],
    lbMode: 'priority',
    timings: TIMINGS,
    userAgent: 'holdfast-cloud',
    log,
    identity: () => login.current,
    login,
  });
  login.onChange(() => upstream.credentialChanged());
  const api = new ClusterApi(upstream);
  const nodes = new Mirror({ api, log, resource: 'nodes', read: readNode });
  const autonomy = flags.enableAutonomy ? new AutonomyController({ api, nodes, log }) : undefined;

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
    for (const part of [egress, tunnels, credentials]) part.close();
    for (const part of [autonomy, nodes, upstream]) part?.stop();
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

async function readTls(flags: CloudFlags, clusterCa: string): Promise<ServerTls> {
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
