import { ACCEPT, Client, type Watch } from '../test/support/client.js';
import type { ClusterClient, KubeJson } from '../test/support/real/cluster-client.js';
import { NODE_NAME, type Program } from './subjects/program.js';
import type { World } from './world.js';

const NAMESPACE = 'crowd';
const CORE = `/api/v1/namespaces/${NAMESPACE}`;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const PODS = `/api/v1/pods?fieldSelector=spec.nodeName%3D${NODE_NAME}`;
const OF_NODE = [
  `/api/v1/nodes?fieldSelector=metadata.name%3D${NODE_NAME}`,
  '/api/v1/services?fieldSelector=spec.clusterIP!%3DNone',
  '/apis/storage.k8s.io/v1/csidrivers?',
  '/apis/node.k8s.io/v1/runtimeclasses?',
];
// kubelet's default burst is 100 requests, and its HTTP/2 client opens another connection when one is full.
const PODS_AT_ONCE = 32;
const PODS_PER_CONNECTION = 400;
const LEASE_TIMEOUT_MS = 10_000;
const PROTOBUF = { accept: ACCEPT.protobuf };

async function inParallel<T>(items: T[], work: (item: T, at: number) => Promise<unknown>): Promise<void> {
  const queue = items.entries();
  const worker = async () => {
    for (const [at, item] of queue) await work(item, at);
  };
  await Promise.all(Array.from({ length: PODS_AT_ONCE }, worker));
}

const ignoreConflict = (error: { statusCode?: number }) => error.statusCode === 409 || Promise.reject(error);

/** Running pods on the node, each with a ConfigMap, a Secret and a token of its own. */
export class Crowd {
  readonly pods: KubeJson[] = [];

  constructor(private readonly cluster: ClusterClient) {}

  async growTo(count: number): Promise<void> {
    const create = (path: string, object: object) => this.cluster.request('POST', path, object).catch(ignoreConflict);
    await create('/api/v1/namespaces', { metadata: { name: NAMESPACE } });
    await create(`${CORE}/serviceaccounts`, { metadata: { name: 'web' } });
    await create(LEASES, { metadata: { name: NODE_NAME } });
    const names = Array.from({ length: count }, (_, at) => `web-${at}`).slice(this.pods.length);
    await inParallel(names, async (name) => {
      await create(`${CORE}/configmaps`, { metadata: { name }, data: { port: '8080' } });
      await create(`${CORE}/secrets`, { metadata: { name }, stringData: { key: name } });
      this.pods.push(await this.add(name));
    });
  }

  async add(name: string, mounts = name): Promise<KubeJson> {
    const volumes = [{ name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } }];
    const envFrom = [{ configMapRef: { name: mounts } }, { secretRef: { name: mounts } }];
    const containers = [{ name: 'web', image: 'example.com/web:1', envFrom }];
    const spec = { nodeName: NODE_NAME, serviceAccountName: 'web', containers, volumes };
    await this.cluster.request('POST', `${CORE}/pods`, { metadata: { name }, spec });
    return this.report(name, { phase: 'Running', podIP: '10.244.0.2' });
  }

  report(name: string, status: object): Promise<KubeJson> {
    return this.cluster.request('PATCH', `${CORE}/pods/${name}/status`, { status });
  }

  remove(name: string): Promise<unknown> {
    return this.cluster.request('DELETE', `${CORE}/pods/${name}?gracePeriodSeconds=0`);
  }

  async clear(): Promise<void> {
    await inParallel(this.pods.splice(0), ({ metadata }) => this.remove(metadata.name));
  }
}

/** The requests of a kubelet that starts, and of one that runs. Anything but a success throws. */
export class BootingKubelet {
  readonly #client: Client;
  readonly #connections: Client[] = [];
  #lease: KubeJson | undefined;

  constructor(
    { url, ca }: Program,
    private readonly world: World,
  ) {
    const headers = { 'user-agent': world.callers.kubelet.userAgent };
    this.#client = new Client({ url, ca, ...world.nodeKeys, headers });
  }

  /** Returns its watch of the pods. */
  async boot({ pods }: Crowd): Promise<Watch> {
    for (const path of OF_NODE) await this.#follow(this.#client, path);
    const watch = await this.#follow(this.#client, PODS, pods.length);
    await inParallel(pods, async (pod, at) => {
      const client = this.#connections[Math.floor(at / PODS_PER_CONNECTION)] ?? this.#connect();
      for (const resource of ['configmaps', 'secrets']) await this.#follow(client, byName(resource, pod), 1);
      await this.askForToken(pod);
    });
    return watch;
  }

  askForToken({ metadata: { name, uid } }: KubeJson): Promise<unknown> {
    const spec = { boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid } };
    return expectOk(this.#client.post(`${CORE}/serviceaccounts/web/token`, { spec }, PROTOBUF));
  }

  listConfigMap(pod: KubeJson): Promise<unknown> {
    return expectOk(this.#client.get(`${byName('configmaps', pod)}&resourceVersion=0`, PROTOBUF));
  }

  listPods(): Promise<unknown> {
    return expectOk(this.#client.get(`${PODS}&resourceVersion=0`, PROTOBUF));
  }

  /** False if it failed, or took longer than kubelet waits. */
  async renewLease(): Promise<boolean> {
    const path = `${LEASES}/${NODE_NAME}`;
    const lease = this.#lease ?? (await this.world.cluster.request('GET', path));
    const spec = { holderIdentity: NODE_NAME, renewTime: new Date().toISOString().replace('Z', '000Z') };
    const signal = AbortSignal.timeout(LEASE_TIMEOUT_MS);
    const reply = await this.#client.put(path, { ...lease, spec }, { signal }).catch(() => undefined);
    this.#lease = reply?.status === 200 ? reply.object : undefined;
    return this.#lease !== undefined;
  }

  close(): void {
    this.#client.close();
  }

  #connect(): Client {
    const client = this.#client.with({});
    this.#connections.push(client);
    return client;
  }

  async #follow(client: Client, path: string, count?: number): Promise<Watch> {
    const { items, metadata } = (await expectOk(client.get(`${path}&limit=500&resourceVersion=0`, PROTOBUF))).object;
    if (items.length < (count ?? 0)) throw new Error(`${path} has ${items.length} objects, and not ${count}`);
    const from = `watch=true&allowWatchBookmarks=true&resourceVersion=${metadata.resourceVersion}`;
    return expectOk(client.watch(`${path}&${from}`, PROTOBUF));
  }
}

const byName = (resource: string, { metadata }: KubeJson) =>
  `${CORE}/${resource}?fieldSelector=metadata.name%3D${metadata.name}`;

async function expectOk<T extends { status: number; text?: string }>(answer: Promise<T>): Promise<T> {
  const reply = await answer;
  if (reply.status >= 300) throw new Error(`kubelet got ${reply.status}: ${reply.text}`);
  return reply;
}
