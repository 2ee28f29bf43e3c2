import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import type { NodeAddress } from '../kube/document/node-addresses.js';
import { NODE, NODE_ADDRESS } from '../kube/document/node-schema.js';
import { type Filter, SUPPORTED_SERVERS } from './filter.js';
import { NODES } from './resources.js';

function correct(encoding: Encoding, item: Buffer, nodeName: string, reported: readonly NodeAddress[]): Buffer {
  const node = new Document(NODE, encoding, item);
  if (node.get('metadata').get('name') !== nodeName) return item;
  return node.update('status', (status) =>
    status.update('addresses', (cached) =>
      reported.map(({ type, address }) => {
        const entry = cached.find((each) => each.get('type') === type) ?? new Document(NODE_ADDRESS, encoding);
        return entry.with({ type, address });
      }),
    ),
  ).bytes;
}

/** kubelet takes `status.hostIP` from the Node that it reads, and kube-proxy the address of its node ports. */
export const nodeAddress: Filter = {
  name: 'nodeaddress',
  clients: ['*'],
  servers: SUPPORTED_SERVERS,
  needs: ['nodeAddresses'],
  corrects: true,
  rules: [
    {
      ...NODES,
      plan({ nodeName, nodeAddresses }, { name }) {
        if (!nodeName || !nodeAddresses || (name && name !== nodeName)) return undefined;
        return {
          settings: [nodeName, nodeAddresses],
          edit: (encoding, item) => correct(encoding, item, nodeName, nodeAddresses),
        };
      },
    },
  ],
};
