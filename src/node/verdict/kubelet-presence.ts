import type { KubeRequest } from '../../kube/request.js';
import { KUBELET_ACCEPT } from '../kubelet-replay.js';

// kubelet renews a watch at once, and that moment is no absence.
const RENEWAL_MS = 1000;

/** A request that was made with the node's credential. */
export interface NodeRequest {
  readonly request: KubeRequest;
  readonly podList: boolean;
}

type OpenWatch = NodeRequest & { readonly caller: { readonly kind: string; readonly byToken?: true } };

const isKubelet = ({ request }: NodeRequest): boolean => request.client === 'kubelet';

/** Whether kubelet gets its pods through the hub. If it does not, the cached ones are only a memory. */
export class KubeletPresence {
  /** The Accept header with which kubelet last read its pods, since an answer in another encoding is no use to it. */
  accept: string | undefined = KUBELET_ACCEPT;
  /** Whether kubelet was last seen without the hub's token, and so could not boot once its certificate has expired. */
  needsCertificate = false;
  #watchEndedMs = Number.NEGATIVE_INFINITY;
  // The hub's start counts, so that kubelet has time to connect.
  #heardMs = performance.now();

  constructor(
    private readonly openWatches: () => readonly OpenWatch[],
    private readonly timeoutMs: number,
  ) {}

  answered(asked: NodeRequest, status: number): void {
    if (!isKubelet(asked)) return;
    this.#heardMs = performance.now();
    if (!asked.podList) return;
    this.accept = asked.request.accept.header;
    if (asked.request.verb === 'watch' && status === 200) this.#watchEndedMs = this.#heardMs;
  }

  look(): 'watching' | 'expected' | 'absent' {
    const watch = this.openWatches().find((one) => one.podList && isKubelet(one));
    if (watch) {
      this.accept = watch.request.accept.header;
      this.needsCertificate = !watch.caller.byToken;
    }
    if (watch || performance.now() - this.#watchEndedMs < RENEWAL_MS) return 'watching';
    return performance.now() - this.#heardMs < this.timeoutMs ? 'expected' : 'absent';
  }
}
