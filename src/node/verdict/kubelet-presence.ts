import type { KubeRequest } from '../../kube/request.js';
import type { Parts } from '../../proxy/exchange.js';
import type { Outcome } from '../../proxy/pipeline.js';
import { KUBELET_ACCEPT } from '../kubelet-replay.js';
import { isPodView } from '../pod-list.js';

// kubelet renews a watch at once, and that moment is no absence.
const RENEWAL_MS = 1000;

/** Whether kubelet gets its pods through the hub. If it does not, the cached ones are only a memory. */
export class KubeletPresence {
  /** The Accept header with which kubelet last read its pods, since an answer in another encoding is no use to it. */
  accept: string | undefined = KUBELET_ACCEPT;
  #watchEndedMs = Number.NEGATIVE_INFINITY;
  // The hub's start counts, so that kubelet has time to connect.
  #heardMs = performance.now();

  constructor(
    private readonly hub: Pick<Parts, 'watches' | 'cache'>,
    private readonly patienceMs: number,
  ) {}

  note({ caller, request, status }: Outcome): void {
    if (caller !== 'node' || request.client !== 'kubelet') return;
    this.#heardMs = performance.now();
    if (!this.#readsPods(request)) return;
    this.accept = request.accept.header;
    if (request.verb === 'watch' && status === 200) this.#watchEndedMs = this.#heardMs;
  }

  look(): 'watching' | 'expected' | 'absent' {
    for (const { exchange } of this.hub.watches) {
      const { caller, request } = exchange;
      if (caller.kind !== 'node' || request.client !== 'kubelet' || !this.#readsPods(request)) continue;
      this.accept = request.accept.header;
      return 'watching';
    }
    if (performance.now() - this.#watchEndedMs < RENEWAL_MS) return 'watching';
    return performance.now() - this.#heardMs < this.patienceMs ? 'expected' : 'absent';
  }

  #readsPods(request: KubeRequest): boolean {
    if (request.verb !== 'list' && request.verb !== 'watch') return false;
    const { node } = this.hub.cache;
    return isPodView({ identity: node.identity ?? '', scope: request.scope }, node);
  }
}
