import { AggregatorRegistry, prometheusContentType } from 'prom-client';
import { REASONS } from '../node/verdict/findings.js';
import { STATES } from '../site/neighbour.js';
import type { Server } from '../upstream/server.js';
import { LATENCY_BOUNDS_SECONDS, type RequestTally } from './request-tally.js';
import type { Status } from './status.js';

export const CONTENT_TYPE = prometheusContentType;

/** What the metrics show beyond the status. */
export interface Traffic {
  readonly tally: RequestTally;
  readonly servers: readonly Pick<Server, 'url' | 'traffic'>[];
  readonly openRequests: number;
  readonly openWatches: number;
}

interface Sample {
  readonly value: number;
  readonly labels: Readonly<Record<string, string | number>>;
  readonly metricName?: string;
}

const sample = (value: number | boolean, labels: Sample['labels'] = {}): Sample => ({ value: Number(value), labels });

const family = (type: string) => (name: string, help: string, values: number | boolean | Sample[]) => ({
  ...{ name, help, type, aggregator: 'sum' },
  values: Array.isArray(values) ? values : [sample(values)],
});
const [counter, gauge, histogram] = [family('counter'), family('gauge'), family('histogram')];

/** A series for every state, so that none goes stale when the state changes. */
const oneOf = (label: string, states: readonly string[], current: string, labels = {}): Sample[] =>
  states.map((state) => sample(state === current, { ...labels, [label]: state }));

/** Everything is read at the scrape. Label values come from closed sets, flags and the names of a site's nodes. */
export function renderMetrics(status: Status, traffic: Traffic): Promise<string> {
  const families = [
    ofReadiness(status),
    ofRequests(traffic),
    ofLink(traffic, status),
    ofCache(status),
    ofOutbox(status),
    ofSite(status),
    ofProcess(status),
  ];
  return AggregatorRegistry.aggregate([families.flat()]).metrics();
}

function ofReadiness({ verdict, podsNotRunning, degraded, certificates, filters }: Status) {
  return [
    gauge(
      'holdfast_offline_boot_verdict',
      'Whether the node would come back if it rebooted offline now.',
      oneOf('answer', ['yes', 'no', 'unknown'], verdict.answer),
    ),
    gauge(
      'holdfast_offline_boot_findings',
      'Findings behind the verdict.',
      Object.entries(REASONS).map(([reason, [level]]) =>
        sample(verdict.findings.filter((one) => one.reason === reason).length, { reason, level }),
      ),
    ),
    gauge('holdfast_pods_not_running', 'Pods on this node that should be running and are not.', podsNotRunning),
    gauge('holdfast_degraded', 'Whether "holdfast status" lists a problem with the hub itself.', degraded),
    gauge(
      'holdfast_certificate_expiry_timestamp_seconds',
      'When each certificate expires.',
      certificates.map(({ name, expiresAtMs }) => sample(expiresAtMs / 1000, { certificate: name })),
    ),
    gauge(
      'holdfast_filter_state',
      'The state of each filter.',
      filters.flatMap(({ name, state }) => oneOf('state', ['active', 'degraded', 'off'], state, { filter: name })),
    ),
    counter(
      'holdfast_filter_misses_total',
      'Times that a filter had work to do and could not do it.',
      filters.map(({ name, misses }) => sample(misses, { filter: name })),
    ),
  ];
}

function ofSite({ site }: Status) {
  if (!site) return [];
  const { neighbours, bytes } = site;
  const each = (value: (one: (typeof neighbours)[number]) => number | boolean): Sample[] =>
    neighbours.map((one) => sample(value(one), { neighbour: one.name }));
  return [
    gauge(
      'holdfast_site_neighbour_state',
      'The state of each neighbour.',
      neighbours.flatMap(({ name, state }) => oneOf('state', STATES, state, { neighbour: name })),
    ),
    gauge(
      'holdfast_site_neighbour_online',
      'Whether a neighbour is up and says that it reaches the cloud.',
      each(({ online }) => online === true),
    ),
    counter(
      'holdfast_site_neighbour_cut_offs_total',
      'Times that a neighbour went past a limit or sent nonsense.',
      each(({ cutOffs }) => cutOffs),
    ),
    counter(
      'holdfast_site_refused_connections_total',
      "Connections to the site's port that were turned away.",
      site.refusedConnections,
    ),
    counter(
      'holdfast_site_bytes_total',
      'Bytes exchanged with neighbours, without those of TLS and TCP.',
      Object.entries(bytes).map(([direction, count]) => sample(count, { direction })),
    ),
  ];
}

function ofRequests({ tally, openRequests, openWatches }: Traffic) {
  const sources = Object.entries(tally.sources);
  const requests = sources.flatMap(([source, { requests: verbs }]) =>
    [...verbs].flatMap(([verb, results]) =>
      Object.entries(results).map(([result, count]) => sample(count, { source, verb, result })),
    ),
  );
  const latency = 'holdfast_request_duration_seconds';
  const durations = sources.flatMap(([source, { buckets, seconds }]) => {
    const part = (suffix: string, value: number, labels = {}): Sample => ({
      ...sample(value, { ...labels, source }),
      metricName: `${latency}_${suffix}`,
    });
    let count = 0;
    const cumulative = Array.from(buckets, (inBucket, at) => {
      count += inBucket;
      return part('bucket', count, { le: LATENCY_BOUNDS_SECONDS[at] ?? '+Inf' });
    });
    return [...cumulative, part('sum', seconds), part('count', count)];
  });
  return [
    counter('holdfast_requests_total', 'Requests that have ended, by who made the answer.', requests),
    counter(
      'holdfast_declined_requests_total',
      'Times that a backend could not answer a request, by the reason that it gave.',
      Array.from(tally.declines.values(), ({ count, ...labels }) => sample(count, labels)),
    ),
    histogram(latency, 'Time to the end of the answer, without watches, logs and other streams.', durations),
    counter(
      'holdfast_response_bytes_total',
      'Body bytes sent to clients, counted when a request ends.',
      sources.map(([source, { bytes }]) => sample(bytes, { source })),
    ),
    counter(
      'holdfast_link_saved_bytes_total',
      'Body bytes sent to clients from a shared feed or the cache, and so not fetched for them.',
      tally.sources.shared.bytes + tally.sources.cache.bytes,
    ),
    gauge('holdfast_open_requests', 'Requests that have not ended, watches included.', openRequests),
    gauge('holdfast_open_watches', 'Watches that are being sent to clients.', openWatches),
  ];
}

function ofLink({ servers: counted }: Traffic, { online, servers, tunnels }: Status) {
  const traffic = counted.flatMap(({ url, traffic: { sent, received } }) => [
    sample(sent, { server: url.origin, direction: 'sent' }),
    sample(received, { server: url.origin, direction: 'received' }),
  ]);
  const ofTunnels = (value: (tunnel: Status['tunnels'][number]) => number | boolean): Sample[] =>
    tunnels.map((tunnel) => sample(value(tunnel), { server: tunnel.server }));
  return [
    gauge('holdfast_online', 'Whether any API server can be reached.', online),
    gauge(
      'holdfast_server_up',
      'Whether this API server can be reached.',
      servers.map(({ url, state }) => sample(state === 'up', { server: url })),
    ),
    gauge(
      'holdfast_server_relayed',
      "Whether this API server is reached by a neighbour's link.",
      servers.map((one) => sample('through' in one, { server: one.url })),
    ),
    counter('holdfast_link_bytes_total', 'Bytes on the connections to this API server.', traffic),
    gauge(
      'holdfast_tunnel_up',
      'Whether the tunnel to this server is up.',
      ofTunnels(({ state }) => state === 'up'),
    ),
    gauge(
      'holdfast_tunnel_streams',
      'Connections to kubelet that are open through this tunnel.',
      ofTunnels(({ streams }) => streams),
    ),
    counter(
      'holdfast_tunnel_connects_total',
      'Times that this tunnel has come up.',
      ofTunnels(({ connects }) => connects),
    ),
  ];
}

function ofCache({ cache }: Status) {
  const { confirmedAtMs } = cache;
  const age = confirmedAtMs === undefined ? [] : Math.max(0, Date.now() - confirmedAtMs) / 1000;
  return [
    gauge('holdfast_cache_bytes', 'Bytes of cached objects, before compression.', cache.bytes),
    gauge('holdfast_cache_limit_bytes', 'The size above which the least recently used is evicted.', cache.limitBytes),
    gauge('holdfast_cache_records', 'Cached lists (view) and single replies (entry).', [
      sample(cache.views, { kind: 'view' }),
      sample(cache.entries, { kind: 'entry' }),
    ]),
    gauge('holdfast_cache_age_seconds', "Time since the API server last vouched for the node's pod list.", age),
    counter('holdfast_cache_evictions_total', 'Views and entries evicted to keep within the limits.', cache.evicted),
    counter('holdfast_cache_damage_total', 'Times that damage was found in the store.', cache.damage?.count ?? 0),
  ];
}

function ofOutbox({ outbox: { pending, delivered, refused }, events }: Status) {
  return [
    gauge('holdfast_outbox_pending_writes', 'Writes that were accepted offline and wait to be delivered.', pending),
    counter('holdfast_outbox_writes_total', 'Writes that have left the outbox.', [
      sample(delivered, { result: 'delivered' }),
      sample(refused, { result: 'refused' }),
    ]),
    gauge(
      'holdfast_outbox_pending_events',
      'Events that were written offline and wait to be delivered.',
      events.pending,
    ),
    counter(
      'holdfast_outbox_events_total',
      'Events that were written offline and have been delivered, or dropped for this reason.',
      Object.entries(events.fates).map(([result, count]) => sample(count, { result })),
    ),
  ];
}

// prom-client's default set would wake an idle hub a hundred times a second, to time its event loop.
function ofProcess({ version }: Status) {
  const { user, system } = process.cpuUsage();
  return [
    gauge('holdfast_build_info', "Always 1, with the hub's version.", [sample(1, { version })]),
    counter('process_cpu_seconds_total', 'User and system CPU time.', (user + system) / 1e6),
    gauge('process_resident_memory_bytes', 'Resident memory.', process.memoryUsage.rss()),
    gauge('process_start_time_seconds', 'When the process started.', Math.round(performance.timeOrigin / 1000)),
  ];
}
