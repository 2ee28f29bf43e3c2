import type { Logger } from 'pino';
import type { NodeIdentity } from '../cache/owner.js';
import { Mending } from '../node/mending/mending.js';
import { OwnNode } from '../node/mending/own-node.js';
import type { ReportedStatuses } from '../node/reported-statuses.js';
import type { Upstream } from '../upstream/upstream.js';
import type { WiredCache } from './wire-cache.js';

export interface MendingParts {
  readonly cache: WiredCache;
  readonly node: NodeIdentity;
  readonly statuses: ReportedStatuses;
  readonly upstream: Pick<Upstream, 'on'>;
  readonly log: Logger;
  readonly enabled: boolean;
}

export function wireMending({ cache, node, statuses, upstream, log, enabled }: MendingParts): Mending {
  const { store, views, pods } = cache;
  const ownNode = new OwnNode(views, node, enabled);
  const mending = new Mending({ store, pods, statuses, ownNode, log, enabled });
  upstream.on('offline', () => mending.offline());
  // Unlike `online`, this also comes with the first answer after a start.
  upstream.on('reconnect', () => mending.online());
  return mending;
}
