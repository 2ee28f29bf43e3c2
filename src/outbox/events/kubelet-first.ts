import type { KubeRequest } from '../../kube/request.js';

// After a short outage kubelet has no status to report, and some hubs have no kubelet.
const PATIENCE_MS = 60_000;

/** Holds Events back until kubelet has renewed its Lease and reported its node and pods. */
export class KubeletFirst {
  #sinceMs = performance.now();
  #leaseRenewed = false;
  #nodeReported = false;
  #lastStatusMs = 0;

  /** @param quietMs How long kubelet must have sent no status. */
  constructor(private readonly quietMs: number) {}

  get done(): boolean {
    const nowMs = performance.now();
    const caughtUp = this.#leaseRenewed && this.#nodeReported && nowMs - this.#lastStatusMs >= this.quietMs;
    return caughtUp || nowMs - this.#sinceMs >= PATIENCE_MS;
  }

  /** The link has returned, or the node's credential does not work yet. */
  startOver(): void {
    this.#sinceMs = performance.now();
    this.#leaseRenewed = this.#nodeReported = false;
  }

  /** The API server has answered a request of the node's. */
  answered(request: KubeRequest, status: number): void {
    if (status === 401) this.startOver();
    if (status >= 300 || request.method === 'GET' || !('name' in request)) return;
    const { resource, namespace } = request.scope;
    if (resource === 'leases' && namespace === 'kube-node-lease') this.#leaseRenewed = true;
    if (request.subresource !== 'status') return;
    this.#lastStatusMs = performance.now();
    if (resource === 'nodes') this.#nodeReported = true;
  }
}
