import { InputError } from '../../base/input-error.js';
import { openLog } from '../../base/open-log.js';
import type { ServeOptions } from '../../hub/settings.js';
import { collect } from '../../kube/limits.js';
import { nodeNameOf } from '../../pki/credential.js';
import { CredentialFiles } from '../../pki/credential-files.js';
import { Login } from '../../pki/login.js';
import { failureOf } from '../../upstream/api-error.js';
import { inflated } from '../../upstream/body.js';
import { LinkError } from '../../upstream/exchange.js';
import { AS_NODE, Upstream } from '../../upstream/upstream.js';

const REQUEST_TIMEOUT_MS = 120_000;
const MAX_REPLY_BYTES = 64 * 2 ** 20;
const TIMINGS = {
  probeAfterMs: 5000,
  idleProbeMs: 30_000,
  minPatienceMs: 15_000,
  maxPatienceMs: 30_000,
  maxReconnectMs: 5000,
};

interface Body {
  readonly method: string;
  readonly type: string;
  readonly json: object;
}

/** The API server itself, asked with the node's credential: the hub may be what is broken. */
export class Cluster {
  constructor(
    readonly nodeName: string,
    private readonly upstream: Upstream,
  ) {}

  /** Connects, for as long as `work` takes. Throws InputError. */
  static async use<T>(options: ServeOptions, work: (cluster: Cluster) => Promise<T>): Promise<T> {
    const log = openLog('silent');
    const credentials = await CredentialFiles.open(options.kubeconfig, log, { certDir: options.kubeletCertDir });
    credentials.close();
    const login = new Login(credentials, log);
    const upstream = new Upstream({
      servers: options.serverAddr?.length ? options.serverAddr : [new URL(credentials.current.server)],
      lbMode: 'priority',
      timings: TIMINGS,
      userAgent: 'holdfast-install',
      log,
      identity: () => login.current,
      login,
    });
    try {
      const name = options.nodeName ?? credentials.current.certificate?.nodeName ?? (await askName(upstream));
      return await work(new Cluster(name, upstream));
    } catch (error) {
      if (!(error instanceof LinkError)) throw new InputError((error as Error).message);
      const advice = error.diagnosis?.advice ?? 'try again when the link is up';
      throw new InputError(`cannot reach the API server (${error.message}); ${advice}`);
    } finally {
      upstream.stop();
    }
  }

  async ask<T>(url: string, body?: Body): Promise<T> {
    const reply = await this.upstream.open(AS_NODE, {
      method: body?.method ?? 'GET',
      url,
      headers: { accept: 'application/json', 'accept-encoding': 'gzip', 'content-type': body?.type },
      body: body && Buffer.from(JSON.stringify(body.json)),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    if (reply.status < 300) return JSON.parse((await collect(inflated(reply), MAX_REPLY_BYTES)).toString());
    const { code, detail } = await failureOf(reply);
    throw new Error(`the API server answered ${code} for ${url} (${detail})`);
  }
}

async function askName(upstream: Upstream): Promise<string> {
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
  type Reply = { status?: { userInfo?: { username?: string } } };
  const { body } = await upstream.call<Reply>(AS_NODE, `/apis/${review.apiVersion}/selfsubjectreviews`, review);
  const name = nodeNameOf(body?.status?.userInfo?.username ?? '');
  if (name) return name;
  throw new Error("the API server does not tell this node's name; add --set HOLDFAST_NODE_NAME=NAME");
}
