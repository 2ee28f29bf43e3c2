import type { Logger } from 'pino';
import type { NodeIdentity } from '../cache/owner.js';
import { codecs } from '../kube/codecs.js';
import { addressesInPatch, addressesInRegistration, patchWithAddresses } from '../kube/document/node-addresses.js';
import { encodingOf } from '../kube/media.js';
import { resourceName } from '../kube/scope.js';
import type { ReportedAddresses } from '../sync/reported-addresses.js';
import type { Exchange } from './exchange.js';

const STRATEGIC_PATCH = 'application/strategic-merge-patch+json';

/**
 * Learns the node's addresses from kubelet's writes. A kubelet that starts offline never patches its status: it keeps
 * trying to register, with a whole Node. One that has registered, or is told not to, sends patches.
 */
export class NodeStatus {
  constructor(
    private readonly addresses: ReportedAddresses,
    private readonly node: NodeIdentity,
    private readonly log: Logger,
  ) {}

  /** The exchange as it is to be routed. */
  async prepare(exchange: Exchange): Promise<Exchange> {
    const { request, caller, body, podList } = exchange;
    if (podList && (request.verb !== 'watch' || request.start !== 'version')) await this.addresses.beforePods();
    if (caller.kind !== 'node' || !Buffer.isBuffer(body) || !request.cacheable || request.impersonated) return exchange;
    if (!('name' in request) || resourceName(request.scope) !== 'nodes') return exchange;
    const contentType = `${exchange.headers['content-type'] ?? 'application/json'}`;
    try {
      if (request.verb === 'create' && request.name === '') this.#registers(contentType, body);
      const isStatus = request.verb === 'patch' && request.subresource === 'status' && request.name === this.node.name;
      if (isStatus && contentType === STRATEGIC_PATCH) return { ...exchange, body: this.#patches(body) };
    } catch {
      this.log.warn("could not read the node's addresses from kubelet's report");
    }
    return exchange;
  }

  #registers(contentType: string, body: Buffer): void {
    const encoding = encodingOf(contentType);
    if (!encoding) return;
    const { item } = codecs[encoding].unwrap(body);
    if (codecs[encoding].meta(item).name !== this.node.name) return;
    this.addresses.reported(addressesInRegistration(encoding, item), 'registration');
  }

  /** kubelet sends what differs from the Node that it was shown, so the API server would never hear of a correction. */
  #patches(patch: Buffer): Buffer {
    const shown = this.addresses.current;
    this.addresses.reported(addressesInPatch(patch), 'patch');
    return shown ? patchWithAddresses(patch, shown) : patch;
  }
}
