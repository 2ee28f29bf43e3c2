import { createHash, randomUUID } from 'node:crypto';

export const NAMESPACE = 'shop';

// Each placeholder is replaced by text of the same length, so the protobuf around it stays valid.
const NUMBER = 'nnnnnn';
const VARYING = 'vvvvvvvvvv';
const POD_IP = '10.244.255.255';
const UUID = '[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}';
const PLACEHOLDERS = new RegExp([NUMBER, VARYING, POD_IP.replaceAll('.', '\\.'), UUID].join('|'), 'g');

export interface Template {
  /** The path of the API group. */
  api: string;
  resource: string;
  etcdFolder: string;
  object: { metadata: { name: string } & Record<string, unknown> } & Record<string, unknown>;
}

const name = `app-${NUMBER}`;
const labels = {
  'app.kubernetes.io/name': name,
  'app.kubernetes.io/part-of': 'storefront',
  'app.kubernetes.io/managed-by': 'Helm',
};

export const SERVICE: Template = {
  api: '/api/v1',
  resource: 'services',
  etcdFolder: 'services/specs',
  object: {
    metadata: {
      name,
      labels,
      annotations: { 'meta.helm.sh/release-name': name, 'example.com/commit': VARYING },
    },
    spec: {
      // Given addresses, the API server's repair loop would write an IPAddress and an Event for each during the run.
      clusterIP: 'None',
      selector: { 'app.kubernetes.io/name': name },
      ports: [
        { name: 'http', port: 80, targetPort: 8080 },
        { name: 'metrics', port: 9090 },
      ],
    },
  },
};

export const ENDPOINT_SLICE: Template = {
  api: '/apis/discovery.k8s.io/v1',
  resource: 'endpointslices',
  etcdFolder: 'endpointslices',
  object: {
    metadata: {
      name,
      labels: { ...labels, 'kubernetes.io/service-name': name },
      ownerReferences: [{ apiVersion: 'v1', kind: 'Service', name, uid: randomUUID(), controller: true }],
    },
    addressType: 'IPv4',
    endpoints: ['edge-1', 'edge-2'].map((nodeName) => ({
      addresses: [POD_IP],
      conditions: { ready: true, serving: true, terminating: false },
      targetRef: { kind: 'Pod', namespace: NAMESPACE, name: `${name}-${VARYING}`, uid: randomUUID() },
      nodeName,
    })),
    ports: [{ name: 'http', port: 8080 }],
  },
};

const digits = (index: number) => `${index}`.padStart(NUMBER.length, '0');
export const nameOf = (index: number) => `app-${digits(index)}`;

/**
 * One object from the protobuf of its template. UIDs, pod names and addresses differ from object to object,
 * so a list compresses no better than a real one. UIDs stay the same from one edition to the next.
 */
export function render(template: string, index: number, edition: number): Buffer {
  const hash = (seed: string) => createHash('md5').update(`${index} ${seed}`).digest('hex');
  const text = template.replace(PLACEHOLDERS, (found, offset) => {
    if (found === NUMBER) return digits(index);
    if (found === VARYING) return hash(`${edition} ${offset}`).slice(0, VARYING.length);
    if (found === POD_IP) return `10.244.${100 + ((index + offset) % 151)}.${100 + ((index + edition) % 149)}`;
    return hash(found).replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  });
  return Buffer.from(text, 'latin1');
}
