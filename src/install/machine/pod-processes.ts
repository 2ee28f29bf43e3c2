import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { isIPv6, SocketAddress } from 'node:net';
import type { Address } from '../../base/address.js';
import type { Run } from './systemd.js';

// kubelet's two cgroup drivers differ in how they write a pod's uid.
const POD_CGROUP = /pod([\da-f]{8}(?:[-_][\da-f]{4}){3}[-_][\da-f]{12}).*?([\da-f]{64})/;

/** A running container, as /proc shows it. */
export interface Container {
  readonly id: string;
  readonly podUid: string;
  readonly pids: number[];
  /** Where its in-cluster config says that the API is. */
  readonly api: Address;
}

/** A process may end at any moment. */
function orElse<T>(fallback: T, read: () => T): T {
  try {
    return read();
  } catch {
    return fallback;
  }
}

const textOf = (pid: number | 'self', name: string): string =>
  orElse('', () => readFileSync(`/proc/${pid}/${name}`, 'latin1'));
const linkOf = (pid: number | 'self', name: string): string => orElse('', () => readlinkSync(`/proc/${pid}/${name}`));

function cgroupOf(pid: number | 'self'): Pick<Container, 'id' | 'podUid'> | undefined {
  const [, uid, id] = POD_CGROUP.exec(textOf(pid, 'cgroup')) ?? [];
  return uid && id ? { id, podUid: uid.replaceAll('_', '-') } : undefined;
}

/** The pod that this command runs in, if any. */
export const ownPodUid = (): string | undefined => cgroupOf('self')?.podUid;

/** Those with an in-cluster config, which a sandbox lacks. */
export function runningContainers(): Container[] {
  const found = new Map<string, Container>();
  for (const pid of readdirSync('/proc').map(Number).filter(Boolean)) {
    const cgroup = cgroupOf(pid);
    if (!cgroup || found.get(cgroup.id)?.pids.push(pid)) continue;
    const variables = textOf(pid, 'environ').split('\0');
    const value = (name: string) => variables.find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1);
    const [host, port] = [value('KUBERNETES_SERVICE_HOST'), Number(value('KUBERNETES_SERVICE_PORT'))];
    if (host) found.set(cgroup.id, { ...cgroup, pids: [pid], api: { host, port } });
  }
  return [...found.values()];
}

/** The ca.crt of its service account, as it is now. */
export const caOf = ({ pids: [pid = 0] }: Container): string =>
  // /var/run is often an absolute link, which would lead out of the container's root.
  ['run', 'var/run']
    .map((run) => textOf(pid, `root/${run}/secrets/kubernetes.io/serviceaccount/ca.crt`))
    .find(Boolean) ?? '';

/** One spelling for each address, with an IPv4 address as itself even where a socket shows it within IPv6. */
function spelling(host: string): string {
  const canonical = isIPv6(host) ? new SocketAddress({ address: host, family: 'ipv6' }).address : host;
  return canonical.replace(/^::ffff:(?=.*\.)/, '');
}

/** The kernel prints a socket's address as 32-bit words, which are little-endian on x64 and arm64. */
function hostIn(hex: string): string {
  const bytes = Buffer.from(hex, 'hex').swap32();
  return spelling(bytes.length === 4 ? bytes.join('.') : bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:'));
}

/** On the node's own network a connection counts only while it is open, since nothing tells whose the others were. */
export function isConnected({ pids, api }: Container): boolean {
  const [pid = 0] = pids;
  const rows = ['tcp', 'tcp6'].flatMap((table) => textOf(pid, `net/${table}`).split('\n').slice(1, -1));
  const sockets = rows.flatMap((row) => {
    const columns = row.trim().split(/\s+/);
    const [hex = '', port = ''] = columns[2]?.split(':') ?? [];
    return Number.parseInt(port, 16) === api.port && hostIn(hex) === spelling(api.host) ? `socket:[${columns[9]}]` : [];
  });
  if (sockets.length === 0 || linkOf(pid, 'ns/net') !== linkOf('self', 'ns/net')) return sockets.length > 0;
  return pids.some((one) =>
    orElse([], () => readdirSync(`/proc/${one}/fd`)).some((fd) => sockets.includes(linkOf(one, `fd/${fd}`))),
  );
}

/** The node tracks a connection for 10 s to 2 minutes after its end. Not every kernel shows that in /proc. */
export async function recentConnections(run: Run): Promise<(from: string, to: Address) => boolean> {
  const table = textOf('self', 'net/nf_conntrack') || (await run('conntrack', '-L', '-p', 'tcp').catch(() => ''));
  const keyOf = (from: string, host: string, port: unknown): string => `${spelling(from)} ${spelling(host)} ${port}`;
  const rows = table.matchAll(/\btcp .*? src=(\S+) dst=(\S+) sport=\d+ dport=(\d+)/g);
  const seen = new Set(Array.from(rows, ([, from = '', host = '', port]) => keyOf(from, host, port)));
  return (from, { host, port }) => seen.has(keyOf(from, host, port));
}
