import { readJsonStatus } from '../kube/json/codec.js';
import { MAX_ITEM_BYTES } from '../kube/limits.js';
import { collect, inflated } from '../upstream/body.js';
import type { UpstreamReply } from '../upstream/exchange.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';

const PATCH_TIMEOUT_MS = 30_000;
const accept = 'application/json';

export class ApiError extends Error {
  readonly code: number;

  constructor({ code, message }: { code: number; message: string }) {
    super(`${code} ${message}${code === 403 ? '; apply deploy/cloud/rbac.yaml for this user' : ''}`);
    this.code = code;
  }
}

/** The requests of `holdfast cloud`, made as its kubeconfig's user. They fail with `ApiError` or `LinkError`. */
export class ClusterApi {
  constructor(private readonly upstream: Upstream) {}

  async get(url: string, limits: { longRunning: boolean; timeoutMs: number }): Promise<UpstreamReply> {
    const request = { url, longRunning: limits.longRunning, signal: AbortSignal.timeout(limits.timeoutMs) };
    return succeeded(await this.upstream.open(AS_NODE, { ...request, method: 'GET', headers: { accept } }));
  }

  async mergePatch(url: string, patch: object): Promise<void> {
    const reply = await this.upstream.open(AS_NODE, {
      method: 'PATCH',
      url,
      headers: { accept, 'content-type': 'application/merge-patch+json' },
      body: Buffer.from(JSON.stringify(patch)),
      signal: AbortSignal.timeout(PATCH_TIMEOUT_MS),
    });
    // Read to its end, since a flood of cancelled streams makes the server drop the connection.
    await collect((await succeeded(reply)).body, MAX_ITEM_BYTES);
  }
}

async function succeeded(reply: UpstreamReply): Promise<UpstreamReply> {
  if (reply.status === 200) return reply;
  const body = await collect(inflated(reply), MAX_ITEM_BYTES);
  const message = reply.headers['content-type'] === accept ? readJsonStatus(body).message : 'from the API server';
  throw new ApiError({ code: reply.status, message });
}
