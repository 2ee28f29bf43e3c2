import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMissing, replaceFile } from '../base/files.js';
import { InputError } from '../base/input-error.js';
import { openLog } from '../base/open-log.js';
import { currentPairIn, rotatedPairOf } from '../pki/cert-dir.js';
import type { Credential } from '../pki/credential.js';
import { loadCredential } from '../pki/credential-loader.js';
import { kubeconfigError } from '../pki/kubeconfig.js';
import { kubeconfigText } from '../pki/kubelet-kubeconfig.js';
import { expiryMsOf, type KeyPair } from '../pki/pem.js';
import { LinkError } from '../upstream/exchange.js';
import { Upstream } from '../upstream/upstream.js';
import { pursueCertificate, SigningRefused } from './signing-request.js';

const BOOTSTRAP_TOKEN = /^([a-z0-9]{6})\.[a-z0-9]{16}$/;
const NODE_NAME = /^[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?$/;
const POLL_MS = 1000;
const TIMINGS = {
  probeAfterMs: 5000,
  idleProbeMs: 30_000,
  minPatienceMs: 10_000,
  maxPatienceMs: 20_000,
  maxReconnectMs: 5000,
};
const REFUSALS: Readonly<Record<number, string>> = {
  401: 'the API server does not know this token, or it has expired; make another with "kubeadm token create"',
  403: 'this token may not ask for a certificate; bind its group to the ClusterRole system:node-bootstrapper',
};

export type Cluster = Pick<Credential, 'server' | 'ca' | 'tlsServerName' | 'proxyUrl'>;

interface Bootstrap {
  readonly token: string;
  /** kubelet's --cert-dir. */
  readonly certDir: string;
  /** In place of the cluster's own address. */
  readonly servers?: readonly URL[] | undefined;
  /** How long to wait for approval. */
  readonly timeoutMs: number;
  /** Told what the request is waiting for, when that changes. */
  onWaiting(what: string): void;
}

export interface Joined {
  readonly nodeName: string;
  readonly expiresAtMs: number;
}

/**
 * Gives a node that has no certificate its first, and writes `kubeconfig` as kubelet would after a TLS bootstrap. The
 * hub and `kubeletKubeconfig` can then use that. Throws InputError.
 */
export async function joinCluster(
  options: Bootstrap & { readonly cluster: Cluster; readonly nodeName: string; readonly kubeconfig: string },
): Promise<Joined> {
  const { cluster, nodeName } = options;
  const path = resolve(options.kubeconfig);
  if (!(await isMissing(path))) throw kubeconfigError(path, 'exists, so this node has joined; use "holdfast rejoin"');
  const link = currentPairIn(options.certDir);
  const pair = await obtain(options, cluster, nodeName, link);
  const fields = {
    server: cluster.server,
    'certificate-authority-data': Buffer.from(cluster.ca).toString('base64'),
    'tls-server-name': cluster.tlsServerName,
    'proxy-url': cluster.proxyUrl,
  };
  await replaceFile(path, kubeconfigText('default', fields, { 'client-certificate': link, 'client-key': link }), 0o600);
  return { nodeName, expiresAtMs: expiryMsOf(pair.leaf) };
}

/** Replaces a certificate that has expired or is lost. A running hub takes the new one up. Throws InputError. */
export async function rejoinCluster(
  options: Bootstrap & { readonly kubeconfig: string; readonly nodeName?: string | undefined },
): Promise<Joined> {
  const { certDir } = options;
  const path = resolve(options.kubeconfig);
  const load = () => loadCredential(path, new Map(), { certDir });
  const { kubeconfig, credential } = await load();
  const { certificate } = credential;
  if (!kubeconfig.client || (certificate && !certificate.nodeName)) {
    throw kubeconfigError(path, "has no node's certificate, which is all that a bootstrap token can replace");
  }
  const nodeName = certificate?.nodeName ?? options.nodeName;
  if (!nodeName) throw new InputError("the node's certificate cannot be read, so give its name with --node-name");
  if (nodeName !== (options.nodeName ?? nodeName)) {
    throw new InputError(`--node-name is ${options.nodeName}, but the certificate is for ${nodeName}; remove the flag`);
  }
  const link = rotatedPairOf(kubeconfig, certDir);
  const pair = await obtain(options, credential, nodeName, link);
  if ((await load()).credential.certificate?.cert !== pair.cert) {
    throw kubeconfigError(
      path,
      `does not lead to the new certificate; set client-certificate and client-key to ${link}`,
    );
  }
  return { nodeName, expiresAtMs: expiryMsOf(pair.leaf) };
}

/** Asks the API server itself: the hub may not be running, and has no link while its certificate is expired. */
async function obtain(options: Bootstrap, cluster: Cluster, nodeName: string, link: string): Promise<KeyPair> {
  const token = options.token.trim();
  const [, requester] = BOOTSTRAP_TOKEN.exec(token) ?? [];
  if (!requester) throw new InputError('that is no bootstrap token; one looks like abcdef.0123456789abcdef');
  if (!NODE_NAME.test(nodeName)) throw new InputError(`"${nodeName}" is no Node's name; use a-z, 0-9, "-" and "."`);
  const { server, ca, tlsServerName, proxyUrl } = cluster;
  const upstream = new Upstream({
    servers: options.servers?.length ? options.servers : [new URL(server)],
    lbMode: 'priority',
    timings: TIMINGS,
    userAgent: 'holdfast-bootstrap',
    log: openLog('silent'),
    identity: () => ({ ca, tlsServerName, proxyUrl, token }),
  });
  const deadlineMs = performance.now() + options.timeoutMs;
  try {
    for (let polls = 0, said = ''; ; polls++) {
      const progress = await pursueCertificate({ upstream, requester, nodeName, link });
      if ('stored' in progress) return progress.stored;
      if (performance.now() >= deadlineMs) throw new Error(`${progress.waiting}; then run this command again`);
      // A request is never approved at the moment that it is made.
      if (polls > 0 && progress.waiting !== said) {
        said = progress.waiting;
        options.onWaiting(said);
      }
      await sleep(POLL_MS);
    }
  } catch (error) {
    throw new InputError(explain(error as Error));
  } finally {
    upstream.stop();
  }
}

function explain(error: Error): string {
  if (error instanceof SigningRefused) return REFUSALS[error.status] ?? error.message;
  if (!(error instanceof LinkError)) return error.message;
  return `cannot reach the API server (${error.message})${error.diagnosis ? `; ${error.diagnosis.advice}` : ''}`;
}
