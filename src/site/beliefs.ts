import { isIP } from 'node:net';
import type { NeighbourFacts, NeighbourPod } from '../filters/filter.js';
import { ADDRESS_ANNOTATIONS, isNetworkAnnotation } from '../kube/document/node-schema.js';
import { inRanges } from './lan/networks.js';
import type { Neighbour } from './neighbour.js';
import type { Site } from './site.js';
import type { Statement } from './statement.js';

// The cloud marks a silent node's pods not ready within this time. If it has not, only the hub or the LAN has failed.
export const CLOUD_NOTICES_SECONDS = 60;

export interface Surroundings {
  /** The machine has been restarted, and the cloud has not been reached since. */
  readonly rebooted: boolean;
  /** On a network of this machine's, and not its own. */
  isOnLan(address: string): boolean;
  /** That neighbour has been reached at this address of the LAN. */
  answersAt?(name: string, address: string): boolean;
}

/** What this node's clients are shown of each neighbour, where that is not left to the cloud. */
export function beliefsOf(site: Site, surroundings: Surroundings): Map<string, NeighbourFacts> {
  const beliefs = new Map<string, NeighbourFacts>();
  for (const neighbour of site.neighbours.values()) {
    const { name, state, statement } = neighbour;
    const believed = () => statement && factsIn(statement, neighbour, site, surroundings);
    // A silent node keeps its last address, since its old one may be another's by now.
    if (isWithdrawn(neighbour, site.statement, surroundings)) beliefs.set(name, { ...believed(), pods: new Map() });
    else if (state === 'up' && !(site.statement.reported && statement?.reported)) beliefs.set(name, believed() ?? {});
  }
  return beliefs;
}

function isWithdrawn(
  { state, statement, quietSeconds }: Neighbour,
  own: Statement,
  { rebooted }: Surroundings,
): boolean {
  if (state === 'up') return false;
  // After a power cut its cached addresses are those of other pods. After a restart of the hub they are likely right.
  if (state === 'awaited') return rebooted && !own.online;
  if (state === 'cut-off' || !statement) return !own.online && !own.reported;
  return !own.reported || quietSeconds < CLOUD_NOTICES_SECONDS;
}

function factsIn(statement: Statement, neighbour: Neighbour, site: Site, around: Surroundings): NeighbourFacts {
  const { member } = neighbour;
  const addresses = statement.addresses.filter((address) => couldBeAt(address, neighbour, site, around));
  const annotations = Object.entries(statement.annotations).filter(
    ([key, value]) =>
      isNetworkAnnotation(key) &&
      value !== member.annotations[key] &&
      (!ADDRESS_ANNOTATIONS.includes(key) || couldBeAt(value, neighbour, site, around)),
  );
  const inPodCidrs = inRanges(member.podCidrs);
  const pods = Object.entries(statement.pods ?? {}).map(([uid, { ips, ready, revived }]): [string, NeighbourPod] => {
    const owned = ips.filter((ip) => inPodCidrs(ip) || addresses.includes(ip));
    // With a link, this node can reach the replacement, and the cloud's word that a pod is ending stands.
    return [uid, { ready, stated: ips, ips: owned, ...(revived && !site.statement.online && { revived }) }];
  });
  const moved = addresses.filter((address) => !member.addresses.includes(address));
  return {
    ...(statement.pods && { pods: new Map(pods) }),
    ...(moved.length > 0 && { addresses: moved }),
    ...(annotations.length > 0 && { annotations: Object.fromEntries(annotations) }),
  };
}

/** A hub that is bound to one address can prove none of the other family. That must be on this LAN, and nobody else's. */
function couldBeAt(claimed: string, { address = '', member }: Neighbour, site: Site, around: Surroundings): boolean {
  if (claimed === address || member.addresses.includes(claimed)) return true;
  if (!isIP(claimed) || !around.isOnLan(claimed)) return false;
  if (isIP(claimed) === isIP(address)) return around.answersAt?.(member.name, claimed) ?? false;
  return [...site.neighbours.values()].every((other) => other.name === member.name || !holds(other, claimed));
}

/** Its word alone does not count, or it could take an address from its owner. */
const holds = ({ address, member, statement }: Neighbour, claimed: string): boolean =>
  address === claimed || (member.addresses.includes(claimed) && (statement ?? member).addresses.includes(claimed));
