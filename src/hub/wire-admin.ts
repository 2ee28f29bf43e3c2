import type { Logger } from 'pino';
import { Drill } from '../admin/drill.js';
import { RequestTally } from '../admin/request-tally.js';
import { type Admin, createAdmin } from '../admin/server.js';
import { type StatusSources, statusOf } from '../admin/status.js';
import type { Renewal } from '../membership/renewal.js';
import { checkMachine } from '../node/machine/machine-check.js';
import { BootCheck, type Certificate } from '../node/verdict/boot-check.js';
import type { Verdict } from '../node/verdict/findings.js';
import { KubeletPresence } from '../node/verdict/kubelet-presence.js';
import type { CredentialSource } from '../pki/credential.js';
import type { ServingCertificate } from '../pki/serving-certificate.js';
import type { SiteReport } from '../site/report.js';
import { NodeCondition } from '../sync/node-condition.js';
import type { TunnelClient } from '../tunnel/tunnel-client.js';
import type { ServeOptions } from './settings.js';
import type { WiredHub } from './wire-hub.js';
import type { WiredProxy } from './wire-proxy.js';

// By default a minute, in which kubelet would have renewed its lease six times.
const KUBELET_TIMEOUT_INTERVALS = 2;

/** What exists only once the hub listens. */
export interface Running {
  readonly version: string;
  readonly log: Logger;
  readonly credentials: CredentialSource;
  readonly renewal: Renewal;
  readonly tunnels: readonly TunnelClient[];
  site(): SiteReport | undefined;
  certificate(): ServingCertificate | undefined;
  listenerProblem(): string | undefined;
  loginProblem(): string | undefined;
}

/** Makes the verdict, and all that shows it: the admin port, the control socket and the Node condition. */
export function wireAdmin(options: ServeOptions, hub: WiredHub, proxy: WiredProxy, running: Running): Admin {
  const { authenticator: node, upstream, outbox, clusterCheck, feeds, filters, filterInputs } = hub;
  const { store, views, entries, availability, pods, guard, needs, eviction, replayAs } = hub.cache;
  const { pipeline, watches } = proxy;
  const { version, log, credentials, tunnels, certificate } = running;

  const tally = new RequestTally();
  const openWatches = () => Array.from(watches, ({ exchange }) => exchange);
  const presence = new KubeletPresence(openWatches, KUBELET_TIMEOUT_INTERVALS * options.verdictInterval);
  pipeline.on('answered', (outcome) => {
    tally.note(outcome);
    if (outcome.caller === 'node') presence.answered(outcome, outcome.status);
  });

  // `node` is the one that the cluster knows the node by, and `serving` the one that kubelet checks.
  const certificates = (): Certificate[] =>
    Object.entries({ node: credentials.current.certificate, serving: certificate() }).flatMap(([name, one]) =>
      one ? { name, expiresAtMs: one.expiresAtMs } : [],
    );
  const keyProblems = (): string[] =>
    [credentials.problem, certificate()?.problem, hub.ownName.problem].flatMap((one) => one ?? []);
  const check = new BootCheck({
    ...{ node, availability, needs, guard, presence, replayAs, certificates, keyProblems },
    podRequests: (kubelet, starting, thorough) => proxy.requestCheck.findings(kubelet, starting, thorough),
    checkMachine: (boot, kubelet) => checkMachine(options, boot, kubelet),
    mending: hub.mending,
    intervalMs: options.verdictInterval,
    recorded: () => hub.cache.lists.late.settled(() => true),
    flushed: () => store.modestFlushed(),
  });
  if (options.nodeCondition) {
    const verdict = (): Promise<Verdict> => check.verdict();
    const intervalMs = options.verdictInterval;
    const facts = () => ({ version, rejoinUntilMs: running.renewal.report?.untilMs });
    new NodeCondition({ node, availability, upstream, log, intervalMs, verdict, facts, replayAs }).start();
  }

  const sources: StatusSources = {
    ...{ version, node, upstream, tunnels, feeds, outbox, certificates },
    renewal: running.renewal,
    site: running.site,
    kubeletNeedsCertificate: () => presence.needsCertificate,
    cache: { store, views, entries, availability, pods, guard, eviction },
    events: proxy.outages.courier,
    otherProblems: () => [...keyProblems(), running.listenerProblem(), running.loginProblem()],
    mending: hub.mending,
    serverVersion: () => clusterCheck.facts?.gitVersion,
    filters: () => filters.report(filterInputs.current),
  };
  const { history } = proxy.outages;
  const drill = new Drill({ upstream, history, statuses: hub.statuses, log, pods: () => check.pods() });
  return createAdmin({
    ...{ check, log, rootDir: options.rootDir },
    status: (verdict) => statusOf(sources, verdict),
    traffic: () => ({ tally, servers: upstream.servers, openRequests: pipeline.open, openWatches: watches.size }),
    async otherCommand(command, query) {
      if (command === 'outages') return history.reports;
      if (command === 'drill') return drill.answer(query);
      if (command.startsWith('on-site/')) {
        const { answerOnSite } = await import('../admin/on-site.js');
        const { statuses, events } = hub;
        const { serverVersion } = sources;
        const parts = { settings: options, node, pods, statuses, events, presence, log, replayAs, serverVersion };
        return answerOnSite(parts, command.slice('on-site/'.length), query);
      }
      const { inspectCache, purge } = await import('../admin/cache-commands.js');
      if (command === 'purge') return purge({ store, availability, upstream, outbox, log }, query);
      return inspectCache({ store, views, entries }, command, query);
    },
  });
}
