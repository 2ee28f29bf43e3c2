import { setTimeout as sleep } from 'node:timers/promises';
import { Client, type ClientOptions, type Reply, type Watch } from '../client.js';
import { eventually } from '../eventually.js';
import { startHub } from '../hub.js';
import { type LinkMode, startLink } from '../link.js';
import { type ClusterClient, uniqueName } from './cluster-client.js';

/** The hub promises to have synced what it sent within one second. */
const SYNC_WAIT_MS = 1_500;
const NOTICE_TIMEOUT_MS = 60_000;
// Patient, so that a busy machine is not taken for a dead link. A test's own flags come later, and win.
const TIMINGS = ['--min-probe-timeout=20s', '--read-timeout=60s', '--max-reconnect-interval=500ms'];

export const reading = (group: string, ...resources: string[]) => ({
  apiGroups: [group],
  resources,
  verbs: ['get', 'list', 'watch'],
});

/** Where the hub says that an answer came from. */
export function sourceOf({ headers }: Reply | Watch): string {
  return /detail=(\w+)/.exec(`${headers['cache-status']}`)?.[1] ?? 'server';
}

export type Edge = Awaited<ReturnType<typeof startEdge>>;

/** One node of a real cluster: clients -> hub -> link -> API server. Resolves when the hub is online. */
export async function startEdge(
  cluster: ClusterClient,
  { args = [] as string[], name = uniqueName('node'), rootDir = undefined as string | undefined } = {},
) {
  const link = await startLink(cluster.port);
  const keys = await cluster.issue(`system:node:${name}`, ['system:nodes']);
  const hub = await startHub({
    kubeconfig: await cluster.kubeconfig(keys, link.url),
    args: [...TIMINGS, ...args],
    rootDir,
  });
  const anonymous = new Client({ url: hub.url, ca: hub.ca });
  const client = (options: Partial<ClientOptions>) => anonymous.with(options);
  const node = client({ ...keys, headers: { 'user-agent': `kubelet/v${cluster.version}.0` } });
  const hubIs = async (online: boolean) => {
    const what = `the hub to be ${online ? 'online' : 'offline'}`;
    await eventually(async () => (await hub.status()).online === online, { timeoutMs: NOTICE_TIMEOUT_MS, what });
  };
  await hubIs(true);

  return {
    ...{ cluster, name, keys, link, hub, node, anonymous, client },

    /** The same caller, with no hub in between. */
    direct: (caller: Client) => caller.with({ url: cluster.url, ca: cluster.ca }),

    /** Breaks the link, and waits until the hub has noticed. */
    async offline(mode: Exclude<LinkMode, 'up'> = 'refuse') {
      await link.set(mode);
      // A request that fails tells an idle hub sooner than its next probe would.
      node.get('/livez').catch(() => {});
      await hubIs(false);
    },

    async online() {
      await link.up();
      await hubIs(true);
    },

    /** Gives the hub its time to sync, then SIGKILL and a new start. The link stays as it is. */
    async reboot() {
      await sleep(SYNC_WAIT_MS);
      await hub.kill();
      anonymous.close();
      await hub.start();
    },

    async close() {
      anonymous.close();
      await hub.close();
      await link.close();
    },
  };
}
