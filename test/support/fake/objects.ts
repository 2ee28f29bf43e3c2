// biome-ignore lint/suspicious/noExplicitAny: tests reach into objects of every kind, as they would after JSON.parse
export type Json = any;

export interface Metadata {
  name?: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  [field: string]: Json;
}

/** An object, a list or a Status, in the shape of its JSON. */
export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: Metadata;
  [field: string]: Json;
}

export interface WatchEvent {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK' | 'ERROR';
  object: KubeObject;
}

/** Applies a JSON merge patch (RFC 7386) and leaves its inputs as they are. */
export function mergePatch(target: Json, patch: Json): Json {
  const isMap = (value: unknown) => typeof value === 'object' && value !== null && !Array.isArray(value);
  if (!isMap(patch)) return patch;
  const result = isMap(target) ? { ...target } : {};
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else result[key] = mergePatch(result[key], value);
  }
  return result;
}

/** A small valid object of a kind. `name` is 'NAME' or 'NAMESPACE/NAME'; `patch` is merged over the result. */
const builder =
  (kind: string, fields: object, defaultNamespace?: string) =>
  (name: string, patch: object = {}): KubeObject => {
    const [last, namespace = defaultNamespace] = name.split('/').reverse();
    return mergePatch({ apiVersion: 'v1', kind, metadata: { name: last, namespace }, ...fields }, patch);
  };

export const NODE_NAME = 'n1';

export const pod = builder(
  'Pod',
  {
    spec: { nodeName: NODE_NAME, serviceAccountName: 'default', containers: [{ name: 'main', image: 'busybox' }] },
    status: { phase: 'Running' },
  },
  'default',
);
export const service = builder(
  'Service',
  { spec: { type: 'ClusterIP', clusterIP: '10.96.0.10', ports: [{ name: 'http', protocol: 'TCP', port: 80 }] } },
  'default',
);
export const configMap = builder('ConfigMap', {}, 'default');
export const secret = builder('Secret', { type: 'Opaque' }, 'default');
export const node = builder('Node', { spec: {}, status: { conditions: [{ type: 'Ready', status: 'True' }] } });
