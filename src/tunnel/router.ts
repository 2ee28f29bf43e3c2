import type { ClientHttp2Stream } from 'node:http2';
import { type BlockList, isIP, type Socket, SocketAddress } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Address } from '../base/address.js';
import { DialError, dial } from './dial.js';
import type { TunnelServer } from './tunnel-server.js';

// This matches the API server's own timeout for a dial.
const DIRECT_TIMEOUT_MS = 30_000;
// This is short because a node with no tunnel may be behind a NAT that drops packets, while a kubectl user waits.
const DIRECT_KUBELET_TIMEOUT_MS = 3000;
const FIRST_LIST_WAIT_MS = 3000;
const MAX_NAMED_NODES = 3;

export interface NodeDirectory {
  /** Settles when `items` is first complete. */
  readonly listed: Promise<void>;
  /** Nodes by name, with the addresses that each reports in its status. */
  readonly items: ReadonlyMap<string, { readonly addresses: readonly string[] }>;
}

export interface RouterOptions {
  readonly kubeletPort: number;
  readonly edgeRanges: BlockList;
  readonly nodes: NodeDirectory;
  readonly tunnels: Pick<TunnelServer, 'tunnelOf' | 'lostAtMs'>;
}

const familyOf = (ip: string): 'ipv4' | 'ipv6' => (isIP(ip) === 6 ? 'ipv6' : 'ipv4');
const canonical = (host: string): string =>
  isIP(host) === 6 ? new SocketAddress({ address: host, family: 'ipv6' }).address : host;

/**
 * Connects the API server to what it asked for, or fails with `DialError`. A node can put any address in its own
 * status. So traffic enters its tunnel only if it is for the kubelet port, at an address that lies inside the edge
 * ranges and that no other node reports.
 */
export async function route(target: Address, options: RouterOptions): Promise<Socket | ClientHttp2Stream> {
  const { kubeletPort, edgeRanges, nodes, tunnels } = options;
  const { host, port } = target;
  if (port !== kubeletPort) return dial(target, DIRECT_TIMEOUT_MS);
  const outsideEdge = isIP(host) !== 0 && !edgeRanges.check(host, familyOf(host));
  if (!outsideEdge) await firstList(nodes);
  const claimants = nodesAt(host, nodes);
  const [node] = claimants;
  if (node === undefined) return dial(target, DIRECT_TIMEOUT_MS);

  const byName = 'put Hostname first in the --kubelet-preferred-address-types of kube-apiserver';
  if (outsideEdge) {
    const cure = `to use a tunnel, add the address to the --edge-cidr of holdfast cloud, or ${byName}`;
    return dialNode(target, `node ${node} is outside --edge-cidr`, cure);
  }
  if (claimants.length > 1) {
    const names = claimants.sort().slice(0, MAX_NAMED_NODES).join(', ');
    throw new DialError(409, `${claimants.length} nodes have the address ${host} (${names}); ${byName}`);
  }
  const tunnel = tunnels.tunnelOf(node);
  if (tunnel) return tunnel.open(node);
  const cure = "check its link, and that its hub's --tunnel-server lists this server";
  const lostAtMs = tunnels.lostAtMs(node);
  if (lostAtMs === undefined) return dialNode(target, `node ${node} has no tunnel`, cure);
  throw new DialError(
    503,
    `the tunnel to node ${node} has been down since ${new Date(lostAtMs).toISOString()}; ${cure}`,
  );
}

/** An IP address is never matched against names, so a node cannot attract traffic by being named after one. */
function nodesAt(host: string, { items }: NodeDirectory): string[] {
  if (!isIP(host)) return items.has(host) ? [host] : [];
  const ip = canonical(host);
  return [...items].filter(([, node]) => node.addresses.some((one) => canonical(one) === ip)).map(([name]) => name);
}

async function firstList(nodes: NodeDirectory): Promise<void> {
  if (await Promise.race([nodes.listed, sleep(FIRST_LIST_WAIT_MS, 'late', { ref: false })])) {
    throw new DialError(503, 'holdfast cloud has not been able to list Nodes yet; its log says why');
  }
}

function dialNode(target: Address, why: string, cure: string): Promise<Socket> {
  return dial(target, DIRECT_KUBELET_TIMEOUT_MS).catch((error: Error) => {
    throw new DialError(502, `${why} and cannot be dialled directly (${error.message}); ${cure}`);
  });
}
