import { isMap, isScalar, parseDocument } from 'yaml';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { type Filter, SUPPORTED_SERVERS, withoutPodAddress } from './filter.js';
import { CONFIG_MAP, CONFIG_MAPS } from './resources.js';

const CONFIG_KEY = 'config.conf';

/** The parser only finds the place, so that the rest of the text stays as its author wrote it. */
function withoutKubeconfig(config: string): string {
  const parsed = parseDocument(config, { uniqueKeys: false });
  if (parsed.errors.length > 0) throw new Error(`kube-proxy's ${CONFIG_KEY} is not valid YAML`);
  const connection = parsed.get('clientConnection');
  if (!isMap(connection)) return config;
  const { key, value } = connection.items.find((pair) => isScalar(pair.key) && pair.key.value === 'kubeconfig') ?? {};
  if (!isScalar(key) || !isScalar(value) || !key.range || !value.range || !value.value) return config;
  const [valueStart, end] = value.range;
  // In JSON, or between braces, a comment would swallow what follows.
  if (connection.flow) return `${config.slice(0, valueStart)}""${config.slice(end)}`;
  const [start] = key.range;
  return `${config.slice(0, start)}#${config.slice(start, end).replace(/\n(?!$)/g, '\n#')}${config.slice(end)}`;
}

function edit(encoding: Encoding, item: Buffer): Buffer {
  return new Document(CONFIG_MAP, encoding, item).update('data', (data) => {
    const config = data.get(CONFIG_KEY);
    return config === undefined ? data : new Map(data).set(CONFIG_KEY, withoutKubeconfig(config));
  }).bytes;
}

/** kubeadm's kubeconfig for kube-proxy names the cloud. Without one, kube-proxy uses its in-cluster config. */
export const inClusterConfig: Filter = {
  name: 'inclusterconfig',
  clients: ['kubelet'],
  servers: SUPPORTED_SERVERS,
  impairment: withoutPodAddress,
  rules: [{ ...CONFIG_MAPS, namespace: 'kube-system', name: 'kube-proxy', plan: () => ({ settings: [], edit }) }],
};
