import { isIP } from 'node:net';
import { Document } from '../kube/document/document.js';
import { type Filter, SUPPORTED_SERVERS, withoutPodAddress } from './filter.js';
import { API_SERVICE, SERVICE, SERVICES, withApiPort } from './resources.js';

function pointAt(service: Document<typeof SERVICE>, ip: string, port: number): Document<typeof SERVICE> {
  return service.update('spec', (spec) =>
    spec.with({
      clusterIP: ip,
      // Servers before 1.20 have no such lists, and are not given any.
      clusterIPs: spec.has('clusterIPs') ? [ip] : undefined,
      ipFamilies: spec.has('ipFamilies') ? [`IPv${isIP(ip)}`] : undefined,
      ports: withApiPort(spec.get('ports'), port),
    }),
  );
}

/** kubelet makes every container's KUBERNETES_SERVICE_HOST and _PORT from this Service. */
export const masterService: Filter = {
  name: 'masterservice',
  clients: ['kubelet'],
  servers: SUPPORTED_SERVERS,
  impairment: withoutPodAddress,
  rules: [
    {
      ...SERVICES,
      ...API_SERVICE,
      plan: ({ podAddress: hub }) =>
        hub && {
          settings: [hub.ip, hub.port],
          edit: (encoding, item) => pointAt(new Document(SERVICE, encoding, item), hub.ip, hub.port).bytes,
        },
    },
  ],
};
