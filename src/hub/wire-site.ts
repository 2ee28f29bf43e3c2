import type { Logger } from 'pino';
import type { Address } from '../base/address.js';
import { pkiPath } from '../pki/authority.js';
import type { KeyPair } from '../pki/pem.js';
import { Lan } from '../site/lan/lan.js';
import { Membership } from '../site/membership.js';
import { reportOf, type SiteReport } from '../site/report.js';
import { shareEndpoints } from '../site/share-endpoints.js';
import { Relay } from '../site/uplink/relay.js';
import { SiteFeeds } from '../site/uplink/site-feeds.js';
import { testify } from '../site/witness/testify.js';
import type { ServeOptions } from './settings.js';
import type { WiredHub } from './wire-hub.js';

/** Joins the hub to its neighbours. It is loaded only with --site-address. */
export async function wireSite(options: ServeOptions, at: Address, hub: WiredHub, log: Logger) {
  const { authenticator: node, feeds, filterInputs, upstream } = hub;
  const lan = new Lan(at, log);
  const { site, streams, port } = lan;
  const keyFile = pkiPath(options.rootDir, 'site.pem');
  const membership = new Membership({ node, feeds, filterInputs, upstream, keyFile, log });
  let pair: KeyPair | undefined;
  membership.on('change', () => {
    if (membership.key && membership.key.pair !== pair) {
      pair = membership.key.pair;
      port.useKey(pair);
    }
    lan.setMembers(node.name ?? '', membership.members);
  });
  await shareEndpoints(lan, options.rootDir, {
    ...{ filterInputs, upstream, membership },
    pods: hub.cache.pods,
    statuses: hub.statuses,
    outbox: hub.outbox,
    handoverMs: options.endpointHandover,
  });
  if (options.siteRelay) new Relay({ site, streams, upstream, log });
  if (options.siteFeeds) new SiteFeeds({ site, streams, feeds, upstream, clusterCheck: hub.clusterCheck, log });
  testify(site, membership, upstream, log);
  await lan.start();

  const report = (): SiteReport => ({
    pool: membership.pool,
    problem: lan.problem ?? membership.problem,
    neighbours: Array.from(site.neighbours.values(), reportOf).sort((one, other) => (one.name < other.name ? -1 : 1)),
    refusedConnections: port.refused,
    bytes: port.traffic,
  });
  return { report };
}
