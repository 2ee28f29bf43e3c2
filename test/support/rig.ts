import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client, type ClientOptions } from './client.js';
import { eventually } from './eventually.js';
import type { TokenOptions } from './fake/auth.js';
import { NODE_NAME, pod } from './fake/objects.js';
import { type FakeApiServer, type FakeOptions, startFakeApiServer } from './fake/server.js';
import { Hub, type HubOptions } from './hub.js';
import { type Link, type LinkMode, startLink } from './link.js';
import { type KeyPair, writeKubeconfig } from './pki.js';
import { copySharedPki } from './shared-pki.js';

export const KUBELET_USER_AGENT = 'kubelet/v1.34.3 (linux/amd64) kubernetes/0000000';
/** The hub promises to have synced what it sent within one second. */
const SYNC_WAIT_MS = 1_500;
const NOTICE_TIMEOUT_MS = 45_000;

export interface RigOptions extends Pick<HubOptions, 'args' | 'env' | 'command' | 'patienceMs'> {
  api?: FakeOptions;
  /** The hub makes its own CA and certificate. Others share one, to start sooner. */
  ownPki?: boolean;
  /** Runs before the hub's first start: put objects, add intercepts, break the link. */
  prepare?: (rig: Pick<Rig, 'api' | 'link' | 'dir' | 'kubeconfig'>) => unknown;
}

/** node and pods -> hub -> link -> fake API server */
export interface Rig {
  api: FakeApiServer;
  link: Link;
  hub: Hub;
  /** Calls the hub as the kubelet of node n1 does: with its certificate and User-Agent. */
  node: Client;
  nodeKeys: KeyPair;
  /** A temporary directory, which holds the hub's root directory and its kubeconfig. */
  dir: string;
  kubeconfig: string;
  /** A client of the hub, with no credential unless one is given. */
  client(options?: Partial<ClientOptions>): Client;
  /**
   * A client of the hub with a token bound to the pod 'NAME' or 'NAMESPACE/NAME'. A missing pod is put on n1, with a
   * service account of the same name unless one is given. The hub has not seen the token being issued.
   */
  asPod(name: string, options?: TokenOptions & Partial<ClientOptions> & { serviceAccount?: string }): Client;
  /** Breaks the link, and waits until the hub has noticed. */
  offline(mode?: Exclude<LinkMode, 'up'>): Promise<void>;
  /** Mends the link, and waits until the hub has noticed. */
  online(): Promise<void>;
  /** SIGKILL and a new start; the link stays as it is. First gives the hub its time to sync, unless `abrupt`. */
  reboot(options?: { abrupt?: boolean; whileDown?: () => unknown } & Pick<HubOptions, 'args' | 'env'>): Promise<void>;
  close(): Promise<void>;
}

export async function startRig({ api: fakeOptions, prepare, ownPki, ...hubOptions }: RigOptions = {}): Promise<Rig> {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-rig-'));
  const api = await startFakeApiServer(fakeOptions);
  const link = await startLink(api.port);
  const nodeKeys = await api.ca.node(NODE_NAME);
  const kubeconfig = await writeKubeconfig(join(dir, 'kubelet.conf'), {
    server: link.url,
    ca: api.ca.cert,
    ...nodeKeys,
  });
  const hub = new Hub({ kubeconfig, ...hubOptions }, join(dir, 'root'));
  const clients: Client[] = [];

  const client: Rig['client'] = (options) => {
    const created = new Client({ url: hub.url, ca: hub.ca, ...options });
    clients.push(created);
    return created;
  };
  const disconnectClients = () => {
    for (const each of clients) each.close();
  };
  const close = async () => {
    disconnectClients();
    await hub.close();
    await link.close();
    await api.close();
    await rm(dir, { recursive: true, force: true });
  };
  const hubIs = async (online: boolean) => {
    const what = `the hub to be ${online ? 'online' : 'offline'}`;
    await eventually(async () => (await hub.status()).online === online, { timeoutMs: NOTICE_TIMEOUT_MS, what });
  };

  try {
    if (!ownPki) await copySharedPki(hub.rootDir);
    await prepare?.({ api, link, dir, kubeconfig });
    await hub.start();
  } catch (error) {
    await close();
    throw error;
  }
  const node = client({ ...nodeKeys, headers: { 'user-agent': KUBELET_USER_AGENT } });

  return {
    ...{ api, link, hub, node, nodeKeys, dir, kubeconfig, client, close },

    asPod(name, { serviceAccount, audiences, expirationSeconds, ...options } = {}) {
      const wanted = pod(name);
      wanted.spec = { ...wanted.spec, serviceAccountName: serviceAccount ?? wanted.metadata.name };
      const { metadata, spec } = api.get('pods', name) ?? api.put(wanted);
      const account = `${metadata.namespace}/${serviceAccount ?? spec.serviceAccountName}`;
      return client({
        token: api.auth.issueToken(account, { pod: metadata, audiences, expirationSeconds }),
        ...options,
      });
    },

    async offline(mode = 'refuse') {
      await link.set(mode);
      // A request that fails tells an idle hub sooner than its next probe would. Its answer does not matter.
      const nudge = new AbortController();
      node.get('/version', { signal: nudge.signal }).catch(() => {});
      await hubIs(false).finally(() => nudge.abort());
    },

    async online() {
      await link.up();
      await hubIs(true);
    },

    async reboot({ abrupt, whileDown, ...changes } = {}) {
      if (!abrupt) await sleep(SYNC_WAIT_MS);
      await hub.kill();
      disconnectClients();
      await whileDown?.();
      await hub.start(changes);
    },
  };
}
