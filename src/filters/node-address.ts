import { isIP } from 'node:net';
import { Document } from '../kube/document/document.js';
import type { NodeAddress } from '../kube/document/node-addresses.js';
import { NODE, NODE_ADDRESS } from '../kube/document/node-schema.js';
import { type Filter, type NeighbourFacts, SUPPORTED_SERVERS } from './filter.js';
import { NODES } from './resources.js';

type Node = Document<typeof NODE>;

function correctOwn(node: Node, reported: readonly NodeAddress[]): Buffer {
  const { encoding } = node;
  return node.update('status', (status) =>
    status.update('addresses', (cached) =>
      reported.map(({ type, address }) => {
        const entry = cached.find((each) => each.get('type') === type) ?? new Document(NODE_ADDRESS, encoding);
        return entry.with({ type, address });
      }),
    ),
  ).bytes;
}

function correctOther(node: Node, { addresses = [], annotations = {} }: NeighbourFacts): Buffer {
  const moved = (entry: Document<typeof NODE_ADDRESS>): typeof entry => {
    const address = addresses.find((one) => isIP(one) === isIP(entry.get('address')));
    return address && entry.get('type') === 'InternalIP' ? entry.with({ address }) : entry;
  };
  return node
    .update('metadata', (meta) =>
      meta.update('annotations', (old) => new Map([...old, ...Object.entries(annotations)])),
    )
    .update('status', (status) => status.update('addresses', (cached) => cached.map(moved))).bytes;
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
      plan({ nodeName, nodeAddresses, neighbours = [] }, { name }) {
        const own = nodeName && (!name || name === nodeName) ? nodeAddresses : undefined;
        const moved = new Map(
          [...neighbours].flatMap(([other, { addresses, annotations }]) =>
            (addresses || annotations) && (!name || name === other) ? [[other, { addresses, annotations }]] : [],
          ),
        );
        if (!own && moved.size === 0) return undefined;
        return {
          settings: [nodeName, own, ...[...moved].map((entry) => JSON.stringify(entry)).sort()],
          edit(encoding, item) {
            const node = new Document(NODE, encoding, item);
            const itsName = node.get('metadata').get('name');
            const neighbour = moved.get(itsName);
            return own && itsName === nodeName
              ? correctOwn(node, own)
              : neighbour
                ? correctOther(node, neighbour)
                : item;
          },
        };
      },
    },
  ],
};
