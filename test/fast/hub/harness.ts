import { beforeAll } from 'vitest';
import { SETUP_TIMEOUT_MS, sharedOutage } from '../../support/across-outage.js';
import type { KubeObject } from '../../support/fake/objects.js';
import { type Rig, type RigOptions, startRig } from '../../support/rig.js';

export * from '../../support/requests.js';

export const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
export const SLICES = '/apis/discovery.k8s.io/v1/endpointslices';
export const KUBE_PROXY = { headers: { 'user-agent': 'kube-proxy/v1.34.3 (linux/amd64) kubernetes/0000000' } };
/** So that a test does not wait long for the hub to see a mended link. */
export const QUICK = ['--max-reconnect-interval', '300ms'];

export function slice(name: string, endpoints: object[]): KubeObject {
  const [service, namespace = 'default'] = name.split('/').reverse();
  return {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name: service, namespace, labels: { 'kubernetes.io/service-name': `${service}` } },
    addressType: 'IPv4',
    endpoints,
    ports: [{ name: 'https', port: 6443 }],
  };
}

export const addressesIn = (object: KubeObject): string[] =>
  (object.endpoints ?? []).flatMap((endpoint: { addresses: string[] }) => endpoint.addresses);

/** One rig for all the tests of a file or a `describe`. It is filled in before the first of them. */
export function sharedRig(options?: RigOptions): Rig {
  const rig = {} as Rig;
  beforeAll(async () => Object.assign(rig, await startRig(options)).close, SETUP_TIMEOUT_MS);
  return rig;
}

/** Tests in two halves, before and after one outage of a shared rig. */
export const acrossOutage = (options?: RigOptions) => sharedOutage(sharedRig(options));
