import { Document } from '../kube/document/document.js';
import { type CONTAINER, CONTAINER_LISTS, POD } from '../kube/document/pod-schema.js';
import { type Filter, SUPPORTED_SERVERS, withoutPodAddress } from './filter.js';
import { PODS } from './resources.js';

type Container = Document<typeof CONTAINER>;

function overwrite(container: Container, values: ReadonlyMap<string, string>): Container {
  return container.update('env', (env) =>
    env.map((variable) => {
      const value = values.get(variable.get('name'));
      return value === undefined ? variable : variable.with({ value, valueFrom: undefined });
    }),
  );
}

/** A container's own KUBERNETES_SERVICE_HOST or _PORT beats the one that kubelet adds, and would bypass the hub. */
export const serviceEnvUpdater: Filter = {
  name: 'serviceenvupdater',
  clients: ['kubelet'],
  servers: SUPPORTED_SERVERS,
  impairment: withoutPodAddress,
  rules: [
    {
      ...PODS,
      plan({ podAddress: hub }) {
        if (!hub) return undefined;
        const values = new Map([
          ['KUBERNETES_SERVICE_HOST', hub.ip],
          ['KUBERNETES_SERVICE_PORT', String(hub.port)],
        ]);
        return {
          settings: [hub.ip, hub.port],
          edit(encoding, item) {
            // Few pods declare them, and a search is far cheaper than a walk through every container.
            if (!item.includes('KUBERNETES_SERVICE_')) return item;
            const pod = new Document(POD, encoding, item);
            let spec = pod.get('spec');
            for (const list of CONTAINER_LISTS) {
              spec = spec.update(list, (containers) => containers.map((each) => overwrite(each, values)));
            }
            return pod.with({ spec }).bytes;
          },
        };
      },
    },
  ],
};
