import type { Logger } from 'pino';
import { bootId } from '../base/boot-id.js';
import { EventCourier } from '../outbox/events/courier.js';
import { Announcer } from '../outbox/outages/announcer.js';
import { OutageHistory } from '../outbox/outages/history.js';
import { EventBackend } from '../proxy/backends/events/event-backend.js';
import { EventRights } from '../proxy/backends/events/event-rights.js';
import { type Outcome, wasUnanswered } from '../proxy/pipeline.js';
import type { ServeOptions } from './settings.js';
import type { WiredHub } from './wire-hub.js';

/** Makes what takes and delivers the Events of an outage, and the history of outages. */
export function wireOutages(options: ServeOptions, hub: WiredHub, log: Logger) {
  const { authenticator: node, upstream, tokens, rights, events, outbox, statuses, sameCluster } = hub;
  const { store, pods } = hub.cache;
  const history = new OutageHistory({ store, upstream, events, bootId: bootId() });
  statuses.on('change', ({ namespace, name, status }, before) => history.podChanged(namespace, name, before, status));
  outbox.on('delivered', () => history.wrote('delivered'));
  outbox.on('refused', () => history.wrote('dropped'));

  const announcer = new Announcer(history, node);
  const courier = new EventCourier({
    ...{ events, upstream, log },
    // Pods' Leases go before Events.
    sameCluster: () => hub.leaseDelivery.flush().then(sameCluster),
    intervalMs: options.eventInterval,
    announcement: () => announcer.due(),
    mayRenew: ({ identity, podUid }) => !pods.known || (podUid ? pods.has(podUid) : tokens.isBorrowed(identity)),
  });
  history.on('ended', () => courier.wake());

  return {
    history,
    courier,
    backend: new EventBackend({
      events,
      node,
      tokens,
      rights: new EventRights(tokens, rights, upstream, log),
      outage: () => history.currentId,
    }),
    answered(outcome: Outcome): void {
      const { request, caller, source, status, declines } = outcome;
      if (caller === 'node' && source === 'upstream') courier.kubeletFirst.answered(request, status);
      if (wasUnanswered(outcome)) history.unanswered(request, caller === 'node', reasonIn(declines));
    },
  };
}

/** What the 503 named: the word of the first backend that was asked after the API server. */
function reasonIn(declines: Outcome['declines']): string {
  return declines[declines.findIndex(({ backend }) => backend === 'api-server') + 1]?.reason ?? 'needs-server';
}
