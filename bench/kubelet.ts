import { decodeFrame } from '../test/support/client.js';
import type { ClusterClient } from '../test/support/real/cluster-client.js';
import type { Client } from './client.js';
import { NAMESPACE } from './data/templates.js';
import { NODE_NAME } from './subjects/program.js';

const POD_NAMES = Array.from({ length: 20 }, (_, index) => `web-${index}`);
const CORE = `/api/v1/namespaces/${NAMESPACE}`;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const COLLECTIONS = [
  `/api/v1/nodes?fieldSelector=metadata.name%3D${NODE_NAME}`,
  `/api/v1/pods?fieldSelector=spec.nodeName%3D${NODE_NAME}`,
  '/api/v1/services?fieldSelector=spec.clusterIP!%3DNone',
  '/apis/storage.k8s.io/v1/csidrivers?',
  '/apis/node.k8s.io/v1/runtimeclasses?',
  ...POD_NAMES.map((name) => `${CORE}/configmaps?fieldSelector=metadata.name%3D${name}`),
];
/** The API server sends a bookmark two seconds before a watch's deadline. */
const WATCH_SECONDS = 3;

const every = (seconds: number) => 86_400 / seconds;

/** The requests of a kubelet with 20 running pods, when nothing in the cluster changes. */
export class Kubelet {
  /** kubelet's default periods. A watch lasts 5 to 10 minutes, and a token is renewed at 80% of its hour. */
  readonly routine = [
    { perDay: every(10), act: () => this.#renewLease() },
    { perDay: every(300), act: () => this.#reportStatus() },
    { perDay: every(450), act: () => Promise.all(COLLECTIONS.map((path) => this.#watch(path))) },
    { perDay: every(2880) * POD_NAMES.length, act: () => this.#renewToken() },
  ];
  readonly #versions = new Map<string, string | undefined>();

  constructor(
    private readonly client: Client,
    private readonly cluster: ClusterClient,
  ) {}

  static async createObjects(cluster: ClusterClient): Promise<void> {
    const create = (path: string, object: object) => cluster.request('POST', path, object);
    await create(`${CORE}/serviceaccounts`, { metadata: { name: 'web' } });
    const volumes = [{ name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } }];
    for (const name of POD_NAMES) {
      await create(`${CORE}/configmaps`, { metadata: { name }, data: { port: '8080' } });
      const containers = [{ name, image: 'example.com/web:1', envFrom: [{ configMapRef: { name } }] }];
      await create(`${CORE}/pods`, {
        metadata: { name },
        spec: { nodeName: NODE_NAME, serviceAccountName: 'web', containers, volumes },
      });
    }
    // The images are most of a real Node's size.
    const images = Array.from({ length: 50 }, (_, index) => ({
      names: [`example.com/image-${index}@sha256:${`${index}`.padStart(64, 'f')}`, `example.com/image-${index}:1`],
      sizeBytes: 50_000_000,
    }));
    await cluster.request('PATCH', `/api/v1/nodes/${NODE_NAME}/status`, { status: { images } });
    await create(LEASES, { metadata: { name: NODE_NAME } }).catch((error) => {
      // YurtHub makes it too.
      if (error.statusCode !== 409) throw error;
    });
  }

  /** Later rows put pods of their own on this node. */
  static async removePods(cluster: ClusterClient): Promise<void> {
    await cluster.request('DELETE', `${CORE}/pods?gracePeriodSeconds=0`);
  }

  async boot(): Promise<void> {
    for (const path of COLLECTIONS) {
      const list = await this.client.expectOk(`${path}&limit=500&resourceVersion=0`, 'protobuf');
      this.#versions.set(path, list.object.metadata.resourceVersion);
    }
  }

  #send(method: string, path: string, body: object, contentType = 'application/json') {
    return this.client.expectOk(path, 'protobuf', { method, contentType, body: JSON.stringify(body) });
  }

  async #renewLease(): Promise<void> {
    const path = `${LEASES}/${NODE_NAME}`;
    const spec = { holderIdentity: NODE_NAME, renewTime: new Date().toISOString().replace('Z', '000Z') };
    await this.#send('PUT', path, { ...(await this.cluster.request('GET', path)), spec });
  }

  async #reportStatus(): Promise<void> {
    const conditions = [{ type: 'Ready', status: 'True', lastHeartbeatTime: new Date() }];
    const path = `/api/v1/nodes/${NODE_NAME}/status`;
    await this.#send('PATCH', path, { status: { conditions } }, 'application/strategic-merge-patch+json');
  }

  async #renewToken(): Promise<void> {
    const { metadata } = await this.cluster.request('GET', `${CORE}/pods/${POD_NAMES[0]}`);
    const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name: metadata.name, uid: metadata.uid };
    await this.#send('POST', `${CORE}/serviceaccounts/web/token`, { spec: { boundObjectRef } });
  }

  async #watch(path: string): Promise<void> {
    const query = `watch=true&allowWatchBookmarks=true&timeoutSeconds=${WATCH_SECONDS}`;
    const reply = await this.client.expectOk(
      `${path}&${query}&resourceVersion=${this.#versions.get(path)}`,
      'protobuf',
    );
    for (let rest = reply.body; rest.length > 0; rest = rest.subarray(4 + rest.readUInt32BE())) {
      const { type, object } = decodeFrame(rest.subarray(4, 4 + rest.readUInt32BE()));
      if (type === 'ERROR') throw new Error(`A watch of ${path} got ${JSON.stringify(object)}`);
      this.#versions.set(path, object.metadata.resourceVersion);
    }
  }
}
