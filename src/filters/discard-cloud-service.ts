import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { type Filter, SUPPORTED_SERVERS } from './filter.js';
import { SERVICE, SERVICES } from './resources.js';

const DISCARD_ANNOTATION = 'svc.openyurt.io/discard';
const TUNNEL_SERVICE = 'x-tunnel-server-internal-svc';

function edit(encoding: Encoding, item: Buffer): Buffer | undefined {
  const service = new Document(SERVICE, encoding, item);
  const meta = service.get('metadata');
  const discarded =
    (meta.get('namespace') === 'kube-system' && meta.get('name') === TUNNEL_SERVICE) ||
    (service.get('spec').get('type') === 'LoadBalancer' && meta.get('annotations').get(DISCARD_ANNOTATION) === 'true');
  return discarded ? undefined : item;
}

/** kube-proxy would send a load balancer's traffic straight to cloud pods, which an edge node cannot reach. */
export const discardCloudService: Filter = {
  name: 'discardcloudservice',
  clients: ['kube-proxy'],
  servers: SUPPORTED_SERVERS,
  rules: [{ ...SERVICES, plan: () => ({ settings: [], onlyWith: [TUNNEL_SERVICE, DISCARD_ANNOTATION], edit }) }],
};
