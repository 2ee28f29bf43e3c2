import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { message, metadata, repeated, string } from '../kube/document/fields.js';
import type { PodAddress } from '../kube/pod.js';
import { type Filter, SUPPORTED_SERVERS } from './filter.js';
import { PODS } from './resources.js';

const POD_IP = { ip: string(1) };
const POD = { metadata, status: message(3, { podIP: string(6), podIPs: repeated(message(12, POD_IP)) }) };

function correct(encoding: Encoding, item: Buffer, pods: ReadonlyMap<string, PodAddress>): Buffer {
  const pod = new Document(POD, encoding, item);
  const ips = pods.get(pod.get('metadata').get('uid'))?.ips;
  if (!ips) return item;
  const podIPs = ips.map((ip) => new Document(POD_IP, encoding).with({ ip }));
  return pod.update('status', (status) => status.with({ podIP: ips[0], podIPs: ips[0] ? podIPs : undefined })).bytes;
}

/**
 * Felix routes to the address in a pod's status, and removes the route that the CNI plugin made to any other.
 * Never for kubelet, which would stop reporting an address that it is shown.
 */
export const podAddress: Filter = {
  name: 'podaddress',
  clients: ['calico-node', 'calico', 'calico-felix', 'calico-typha'],
  servers: SUPPORTED_SERVERS,
  needs: ['localPods'],
  corrects: true,
  rules: [
    {
      ...PODS,
      plan({ localPods }) {
        if (localPods.size === 0) return undefined;
        return {
          settings: [...localPods].map(([uid, { ips }]) => `${uid} ${ips.join()}`).sort(),
          edit: (encoding, item) => correct(encoding, item, localPods),
        };
      },
    },
  ],
};
