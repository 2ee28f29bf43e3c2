import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { POOL_LABEL } from '../../src/filters/filter.js';
import { Client } from './client.js';
import { eventually } from './eventually.js';
import { type Json, node } from './fake/objects.js';
import { type FakeApiServer, startFakeApiServer } from './fake/server.js';
import { Hub } from './hub.js';
import { startLink } from './link.js';
import { writeKubeconfig } from './pki.js';
import { reservePort } from './ports.js';
import { KUBELET_USER_AGENT } from './rig.js';
import { copySharedPki } from './shared-pki.js';

const TIMEOUT_MS = 45_000;
const STARTED_AT_ONCE = 10;

export interface SiteRigOptions {
  /** Nodes n1, n2 and so on. Node N is at 127.0.0.(10 + N), and has the pods of 10.244.N.0/24. */
  size?: number;
  /** More flags for every hub. */
  args?: string[];
  /** Runs when the Nodes are there, before any hub starts. */
  prepare?: (api: FakeApiServer) => unknown;
}

export type SiteRig = Awaited<ReturnType<typeof startSite>>;
export type SiteNode = SiteRig['nodes'][number];

/** The hubs of one pool, each on its own loopback address and with its own link to one fake API server. */
export async function startSite({ size = 3, args = [], prepare }: SiteRigOptions = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-site-'));
  const api = await startFakeApiServer();
  const port = await reservePort();
  const argsAt = (address: string) => [`--site-address=${address}:${port}`, ...args];

  async function addNode(number: number) {
    const [name, address] = [`n${number}`, `127.0.0.${10 + number}`];
    api.put(
      node(name, {
        metadata: { labels: { [POOL_LABEL]: 'shop' } },
        spec: { podCIDRs: [`10.244.${number}.0/24`] },
        status: { addresses: [{ type: 'InternalIP', address }] },
      }),
    );
    const link = await startLink(api.port);
    const keys = await api.ca.node(name);
    const kubeconfig = await writeKubeconfig(join(dir, `${name}.conf`), { server: link.url, ca: api.ca.cert, ...keys });
    const hub = new Hub({ kubeconfig, args: argsAt(address) }, join(dir, name));
    await copySharedPki(hub.rootDir);
    let kubelet: Client | undefined;
    const hubIs = (online: boolean) =>
      eventually(async () => (await hub.status()).online === online, { timeoutMs: TIMEOUT_MS, what: `${name}'s link` });
    const neighbours = async (): Promise<Json[]> => (await hub.status()).site.neighbours;
    return {
      ...{ name, address, link, hub, keys, neighbours },
      /** Calls the hub as this node's kubelet does. */
      get kubelet(): Client {
        kubelet ??= new Client({ url: hub.url, ca: hub.ca, ...keys, headers: { 'user-agent': KUBELET_USER_AGENT } });
        return kubelet;
      },
      /** Breaks this node's link, and waits until its hub has noticed. */
      async offline() {
        await link.set('refuse');
        await hubIs(false);
      },
      async online() {
        await link.up();
        await hubIs(true);
      },
      async kill() {
        await hub.kill();
        kubelet?.close();
        kubelet = undefined;
      },
      /** At another address, it is as if DHCP had moved the node. */
      start: (at = address) => hub.start({ args: argsAt(at) }),
      /** Waits until just these neighbours are up. */
      hears: (...names: string[]) =>
        eventually(
          async () =>
            `${(await neighbours()).flatMap((one) => (one.state === 'up' ? one.name : [])).sort()}` ===
            `${names.sort()}`,
          {
            timeoutMs: TIMEOUT_MS * Math.ceil(size / STARTED_AT_ONCE),
            intervalMs: 10 * size,
            what: `${name} to hear ${names}`,
          },
        ),
    };
  }

  const nodes = await Promise.all(Array.from({ length: size }, (_, at) => addNode(at + 1)));
  /** Waits until every hub hears every other. */
  const met = () =>
    Promise.all(nodes.map((one) => one.hears(...nodes.filter((other) => other !== one).map(({ name }) => name))));
  async function close() {
    for (const one of nodes) {
      await one.kill();
      await one.hub.close();
      await one.link.close();
    }
    await api.close();
    await rm(dir, { recursive: true, force: true });
  }

  try {
    await prepare?.(api);
    for (let at = 0; at < size; at += STARTED_AT_ONCE)
      await Promise.all(nodes.slice(at, at + STARTED_AT_ONCE).map((one) => one.start()));
    await met();
  } catch (error) {
    await close();
    throw error;
  }
  return { api, port, dir, nodes, met, close };
}
