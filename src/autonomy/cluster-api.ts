import type { Logger } from 'pino';
import { collect, MAX_ITEM_BYTES } from '../kube/limits.js';
import type { Scope } from '../kube/scope.js';
import type { CredentialSource } from '../pki/credential.js';
import { Login } from '../pki/login.js';
import { ApiError, failureOf } from '../upstream/api-error.js';
import { ListWatch } from '../upstream/list-watch.js';
import { AS_NODE, Upstream } from '../upstream/upstream.js';

const PAGE_SIZE = 500;
const PATCH_TIMEOUT_MS = 30_000;
const accept = 'application/json';
// The API server may be slow when it is busy.
const TIMINGS = {
  probeAfterMs: 5000,
  idleProbeMs: 30_000,
  minPatienceMs: 15_000,
  maxPatienceMs: 15_000,
  maxReconnectMs: 3000,
};

/** An error as an operator should read it, with the cure where there is one. */
export function explain(error: Error): string {
  if (!(error instanceof ApiError)) return error.message;
  return `${error.code} ${error.detail}${error.code === 403 ? '; install the chart, or apply deploy/cloud/rbac.yaml for this user' : ''}`;
}

/** The object has changed or gone since it was read, and the watch will say so. */
export const isOvertaken = (error: unknown): boolean => error instanceof ApiError && [404, 409].includes(error.code);

/** The requests of `holdfast cloud` and `holdfast fleet`. They fail with `ApiError` or `LinkError`. */
export class ClusterApi {
  readonly login: Login;
  private readonly upstream: Upstream;

  constructor(credentials: CredentialSource, userAgent: string, log: Logger) {
    const login = new Login(credentials, log);
    const servers = [new URL(credentials.current.server)];
    const identity = () => login.current;
    this.login = login;
    this.upstream = new Upstream({ servers, lbMode: 'priority', timings: TIMINGS, userAgent, log, identity, login });
    login.onChange(() => this.upstream.credentialChanged());
  }

  stop(): void {
    this.upstream.stop();
  }

  listWatch(scope: Scope): ListWatch {
    return new ListWatch(
      this.upstream,
      AS_NODE,
      { scope, representation: { encoding: 'json', form: 'full' } },
      { pageSize: PAGE_SIZE },
    );
  }

  /** @param key NAMESPACE/NAME. */
  async patchPod(key: string, patch: object): Promise<void> {
    const reply = await this.upstream.open(AS_NODE, {
      method: 'PATCH',
      url: `/api/v1/namespaces/${key.replace('/', '/pods/')}`,
      headers: { accept, 'content-type': 'application/merge-patch+json' },
      body: Buffer.from(JSON.stringify(patch)),
      signal: AbortSignal.timeout(PATCH_TIMEOUT_MS),
    });
    if (reply.status !== 200) throw await failureOf(reply);
    // Read to its end, since a flood of cancelled streams makes the server drop the connection.
    await collect(reply.body, MAX_ITEM_BYTES);
  }
}
