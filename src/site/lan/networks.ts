import { BlockList, isIP, isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';

/** One address of this machine, with its prefix. */
export interface Network {
  readonly address: string;
  readonly cidr: string;
  /** Where a datagram reaches every machine on it. */
  readonly everyone: string;
}

const familyOf = (address: string) => (isIPv6(address) ? 'ipv6' : 'ipv4');

/** A test for addresses in any of these ranges. One with leading zeros, as older API servers accept, holds none. */
export function inRanges(cidrs: readonly string[]): (address: string) => boolean {
  const ranges = new BlockList();
  for (const [base = '', length] of cidrs.map((cidr) => cidr.split('/')))
    if (isIP(base)) ranges.addSubnet(base, Number(length), familyOf(base));
  return (address) => ranges.check(address, familyOf(address));
}

function broadcastOf(address: string, netmask: string): string {
  const mask = netmask.split('.').map(Number);
  return address
    .split('.')
    .map((part, at) => Number(part) | (255 - (mask[at] ?? 0)))
    .join('.');
}

/** The networks on which a port that is bound to `host` can have neighbours. '' is every address. */
export function networksOf(host: string): Network[] {
  return Object.entries(networkInterfaces()).flatMap(([device, addresses = []]) =>
    addresses.flatMap(({ address, netmask, cidr, internal, scopeid }) => {
      if (!cidr || scopeid || (host ? !inRanges([cidr])(host) : internal)) return [];
      const everyone = isIPv6(address) ? `ff02::1%${device}` : broadcastOf(address, netmask);
      return everyone === address ? [] : { address: host || address, cidr, everyone };
    }),
  );
}
