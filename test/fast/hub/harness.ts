import { beforeAll, test } from 'vitest';
import { ACCEPT, type Reply, type Watch } from '../../support/client.js';
import type { KubeObject } from '../../support/fake/objects.js';
import { type Rig, type RigOptions, startRig } from '../../support/rig.js';

const SETUP_TIMEOUT_MS = 180_000;

export const ENCODINGS = [
  { encoding: 'json', accept: ACCEPT.json },
  { encoding: 'protobuf', accept: ACCEPT.protobuf },
];
export const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
export const SLICES = '/apis/discovery.k8s.io/v1/endpointslices';
export const STREAMING = 'watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true';
export const KUBE_PROXY = { headers: { 'user-agent': 'kube-proxy/v1.34.3 (linux/amd64) kubernetes/0000000' } };
/** So that a test does not wait long for the hub to see a mended link. */
export const QUICK = ['--max-reconnect-interval', '300ms'];

export const configMaps = (namespace: string) => `/api/v1/namespaces/${namespace}/configmaps`;
export const services = (namespace: string) => `/api/v1/namespaces/${namespace}/services`;
export const versionOf = (reply: Reply): string => reply.object.metadata.resourceVersion;
export const from = (path: string, version: string) =>
  `${path}${path.includes('?') ? '&' : '?'}watch=true&resourceVersion=${version}`;

/** 'ADDED a', 'BOOKMARK' or 'ERROR 410'. */
export const brief = ({ type, object }: Watch['events'][number]): string =>
  `${type} ${object.code ?? object.metadata.name ?? ''}`.trim();

export async function take(watch: Watch, count: number): Promise<string[]> {
  const taken = [];
  while (taken.length < count) taken.push(brief(await watch.next()));
  return taken;
}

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

/**
 * Tests in two halves that share one outage. Each first half runs online and returns its second half, which runs
 * after the link has been cut and the hub has been killed and started again.
 */
export function acrossOutage(options?: RigOptions) {
  const rig = sharedRig(options);
  const firstHalves: (() => Promise<unknown>)[] = [];
  beforeAll(async () => {
    // A failure is reported by the test that it belongs to.
    for (const half of firstHalves) await half().catch(() => {});
    await rig.offline();
    await rig.reboot();
  }, SETUP_TIMEOUT_MS);
  return (name: string, online: (rig: Rig) => Promise<() => Promise<unknown>>): void => {
    let offline: ReturnType<typeof online>;
    firstHalves.push(() => (offline = online(rig)));
    test(name, async () => void (await (await offline)()));
  };
}
