import { codecs } from '../../kube/codecs.js';
import type { NodePods } from '../../node/node-pods.js';
import { type Answer, type Backend, type Declined, NOT_MINE } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { HIT_HEADERS } from '../headers.js';

/** kubelet reads a pod before each report of its status, and reports nothing about one that the cluster has deleted. */
export class RevivedPodBackend implements Backend {
  readonly name = 'cache';

  constructor(private readonly pods: NodePods) {}

  async answer({ request, caller, target }: Exchange): Promise<Answer | Declined> {
    if (caller.kind !== 'node' || target || request.verb !== 'get' || request.subresource) return NOT_MINE;
    const { group, resource, namespace } = request.scope;
    const object = group === '' && resource === 'pods' && this.pods.revived(namespace, request.name)?.object;
    if (!object) return NOT_MINE;
    const { encoding, item } = object;
    if (!request.accept.representations.some((one) => one.encoding === encoding && one.form === 'full'))
      return NOT_MINE;
    const codec = codecs[encoding];
    const body = codec.wrap({ type: { apiVersion: 'v1', kind: 'Pod' }, item });
    return {
      kind: 'object',
      source: 'cache',
      status: 200,
      headers: { ...HIT_HEADERS, 'content-type': codec.contentType },
      body,
    };
  }
}
