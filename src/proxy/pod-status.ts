import type { Logger } from 'pino';
import type { FilterInputSource } from '../sync/filter-input-source.js';
import type { Exchange } from './exchange.js';

/** Only the cloud writes endpoints, so the status that kubelet fails to report is how the hub learns new pod IPs. */
export function podStatusObserver(inputs: FilterInputSource, log: Logger): (exchange: Exchange) => void {
  return ({ request, caller, body }) => {
    if (request.verb !== 'patch' || request.subresource !== 'status' || request.scope.resource !== 'pods') return;
    if (caller.kind !== 'node' || request.scope.group !== '' || !Buffer.isBuffer(body)) return;
    try {
      inputs.statusReported(request.scope.namespace, request.name, body);
    } catch (error) {
      log.warn({ cause: (error as Error).message }, "could not read a pod's address from its status patch");
    }
  };
}
