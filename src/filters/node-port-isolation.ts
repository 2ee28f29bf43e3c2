import { Document } from '../kube/document/document.js';
import { type Filter, POOL_LABEL, SUPPORTED_SERVERS } from './filter.js';
import { SERVICE, SERVICES } from './resources.js';

const LISTEN_ANNOTATION = 'nodeport.openyurt.io/listen';

/** `pool` allows, `-pool` denies and `*` allows the pools not named. A pool's first mention counts. */
function allows(listen: string, pool: string): boolean {
  const entries = listen.split(',').map((entry) => entry.trim());
  const mention = entries.find((entry) => entry === pool || entry === `-${pool}`);
  return mention === undefined ? entries.includes('*') : mention === pool;
}

/** Keeps a Service's node ports closed outside the pools that it names. */
export const nodePortIsolation: Filter = {
  name: 'nodeportisolation',
  clients: ['kube-proxy'],
  servers: SUPPORTED_SERVERS,
  needs: ['pool'],
  impairment: ({ pool }) =>
    pool
      ? undefined
      : { state: 'off', reason: `this node is in no pool: label it ${POOL_LABEL} or set --nodepool-name` },
  rules: [
    {
      ...SERVICES,
      plan({ pool }) {
        if (!pool) return undefined;
        return {
          settings: pool,
          onlyWith: [LISTEN_ANNOTATION],
          edit(encoding, item) {
            const service = new Document(SERVICE, encoding, item);
            if (!['NodePort', 'LoadBalancer'].includes(service.get('spec').get('type'))) return item;
            const listen = service.get('metadata').get('annotations').get(LISTEN_ANNOTATION);
            return listen === undefined || allows(listen, pool) ? item : undefined;
          },
        };
      },
    },
  ],
};
