import type { Logger } from 'pino';
import type { KubeRequest } from '../kube/request.js';
import type { ReportedStatuses } from '../node/reported-statuses.js';
import type { FilterInputSource } from '../sync/filter-input-source.js';
import type { Exchange } from './exchange.js';
import type { Outcome } from './pipeline.js';

/** The pod whose status this request patches, if it does. */
function patchedPod(request: KubeRequest): [namespace: string, name: string] | undefined {
  if (request.verb !== 'patch' || request.subresource !== 'status') return undefined;
  const { group, resource, namespace } = request.scope;
  return group === '' && resource === 'pods' ? [namespace, request.name] : undefined;
}

/** The status that kubelet fails to report is how the hub learns what its pods do offline, and at which addresses. */
export class PodStatusObserver {
  constructor(
    private readonly statuses: ReportedStatuses,
    private readonly inputs: FilterInputSource,
    private readonly log: Logger,
  ) {}

  /** Call before a request is routed, and again if every backend has declined it. */
  readonly note = ({ request, caller, body, declines }: Exchange): void => {
    const pod = caller.kind === 'node' && patchedPod(request);
    if (!pod || !Buffer.isBuffer(body)) return;
    if (declines.length > 0) void this.statuses.refused(...pod, body);
    try {
      this.inputs.statusReported(...pod, body);
    } catch (error) {
      this.log.warn({ cause: (error as Error).message }, "could not read a pod's address from its status patch");
    }
  };

  readonly answered = ({ request, caller, status }: Outcome): void => {
    const pod = caller === 'node' && status === 200 && patchedPod(request);
    if (pod) this.statuses.delivered(...pod);
  };
}
