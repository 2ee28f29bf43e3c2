import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { metadata } from '../kube/document/fields.js';
import { type PodEdits, withProgress } from '../kube/document/pod-edits.js';
import { type Filter, type Plan, SUPPORTED_SERVERS } from './filter.js';
import { PODS } from './resources.js';

const POD_TYPE = { apiVersion: 'v1', kind: 'Pod' };

const uidOf = (encoding: Encoding, item: Buffer): string =>
  new Document({ metadata }, encoding, item).get('metadata').get('uid');

function forList({ hidden, progress, added }: PodEdits): Plan {
  return {
    settings: [[...hidden].sort(), [...progress].sort(), [...added.keys()].sort()],
    edit(encoding, item) {
      const uid = uidOf(encoding, item);
      if (hidden.has(uid)) return undefined;
      const shown = progress.get(uid);
      return shown ? withProgress(encoding, item, shown) : item;
    },
    add: (encoding) =>
      [...added.values()].filter((one) => one.encoding === encoding).map(({ item }) => ({ type: POD_TYPE, item })),
  };
}

function forGet({ silenced }: PodEdits): Plan | undefined {
  if (silenced.size === 0) return undefined;
  return {
    settings: [...silenced].sort(),
    edit: (encoding, item) => (silenced.has(uidOf(encoding, item)) ? undefined : item),
  };
}

/** Shows kubelet what src/node/mending has decided, in place of the controllers that are out of reach. */
export const mendPods: Filter = {
  name: 'mendpods',
  clients: ['kubelet'],
  servers: SUPPORTED_SERVERS,
  needs: ['podEdits'],
  rules: [
    {
      ...PODS,
      plan({ podEdits }, { podList, name }) {
        if (!podEdits) return undefined;
        if (podList) return forList(podEdits);
        return name ? forGet(podEdits) : undefined;
      },
    },
  ],
};
