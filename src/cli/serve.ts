import { type Command, InvalidArgumentError, type Option } from 'commander';
import type { ServeOptions } from '../hub/settings.js';
import {
  adminFlags,
  certDirFlag,
  directory,
  duration,
  flag,
  hostPort,
  keyFileFlag,
  kubeconfigFlag,
  list,
  listenAddress,
  logLevelFlag,
  proxyFlags,
  reachableAddress,
  resources,
  rootDirFlag,
  serverAddrFlag,
  size,
  socket,
  toggle,
} from './flags.js';
import { refuseYurtHubFlags } from './yurthub-flags.js';

/** Several may be joined by semicolons, since a variable cannot be repeated. */
function filterClients(text: string, earlier: Map<string, string[]> | undefined): Map<string, string[]> {
  const clients = new Map(earlier);
  for (const part of text.split(';').filter((one) => one.trim())) {
    const [, name, names] = /^\s*([^=\s]+)=(.+)$/.exec(part) ?? [];
    if (!name || !names) throw new InvalidArgumentError('Give FILTER=CLIENT,CLIENT.');
    clients.set(name, [...(clients.get(name) ?? []), ...list(names)]);
  }
  return clients;
}

function podMemory(text: string): number {
  const bytes = size(text);
  if (bytes < size('16Mi')) throw new InvalidArgumentError('It must be at least 16Mi.');
  return bytes;
}

export const serveFlags = (): Option[] => [
  kubeconfigFlag(),
  serverAddrFlag(),
  flag('--lb-mode <mode>', 'how to choose among several servers', undefined, 'rr').choices(['rr', 'priority']),
  flag('--node-name <name>', "this node's name, if neither its certificate nor the API server says"),
  rootDirFlag(),
  ...proxyFlags(),
  flag('--tls-private-key-file <file>', 'the key of --tls-cert-file'),
  flag('--pod-address <ip>', 'also listen on this address, and point pods at it', reachableAddress),
  ...adminFlags(),
  toggle('--enable-resource-filter', 'whether filters run', 'true'),
  flag('--disabled-resource-filters <names>', 'filters to switch off', list),
  flag('--filter-clients <filter=clients>', 'more clients for a filter; may be repeated', filterClients),
  flag('--nodepool-name <pool>', "this node's pool, in place of its label"),
  flag('--site-address <[ip]:port>', "where to meet the pool's other hubs; one port for the whole site", listenAddress),
  toggle('--site-relay', 'whether neighbours lend each other their links to the API server'),
  toggle('--site-feeds', 'whether neighbours share Services and EndpointSlices, and so trust each other for them'),
  flag(
    '--shared-resources <names>',
    'resources whose lists and watches clients share',
    resources,
    'services,endpointslices.discovery.k8s.io',
  ),
  flag('--tunnel-server <host:port,...>', 'each holdfast cloud to keep a tunnel to', (text) =>
    [...new Set(list(text))].map(hostPort),
  ),
  flag('--kubelet-address <host:port>', 'the only place that a tunnel leads to', hostPort, '127.0.0.1:10250'),
  flag(
    '--outbox-resources <names>',
    "resources in which pods may write this node's own objects offline",
    resources,
    'nodes,pods,ciliumnodes.cilium.io',
  ),
  flag('--event-interval <time>', 'the mean gap between two Events that are delivered after an outage', duration, '5s'),
  flag('--cache-size <size>', 'the size of objects above which some are evicted', size, '1Gi'),
  flag('--pod-memory <size>', 'the memory that all callers but the node may take between them', podMemory, '64Mi'),
  keyFileFlag(),
  flag('--probe-after <time>', 'probe the link when a request has had no bytes for this long', duration, '1s'),
  flag('--idle-probe-interval <time>', 'probe a connection after this much silence', duration, '30s'),
  flag('--min-probe-timeout <time>', 'the least time that a probe is given', duration, '2s'),
  flag('--max-probe-timeout <time>', 'the most time that a probe is given', duration, '8s'),
  flag('--max-reconnect-interval <time>', 'the longest gap between attempts to reconnect', duration, '30s'),
  flag('--read-timeout <time>', 'answer a read from the cache if a live server takes this long', duration, '8s'),
  flag('--review-interval <time>', 'how often a caller that is served locally is checked again', duration, '1m'),
  flag('--endpoint-handover <time>', 'how long corrected addresses outlast an outage', duration, '15s'),
  toggle('--node-condition', 'whether the Node shows if it would come back offline', 'true'),
  flag('--verdict-interval <time>', 'how often the answer for that condition is worked out', duration, '30s'),
  flag('--kubelet-root-dir <dir>', "kubelet's --root-dir, which the verdict reads", directory, '/var/lib/kubelet'),
  certDirFlag(),
  toggle('--renew-certificate', 'whether the hub renews the certificate there', 'true'),
  flag('--kubelet-config <paths>', "kubelet's --config and any --config-dir, if not config.yaml there", list),
  flag('--container-runtime-endpoint <url>', "the runtime's socket, if kubelet's configuration does not say", socket),
  logLevelFlag(),
  flag('--log-format <format>', 'text for people, or JSON for programs', undefined, 'json').choices(['json', 'text']),
  flag('--ready-file <file>', 'a file to make once the hub serves, for whatever started it'),
];

export function addServeCommand(program: Command): void {
  const command = program.command('serve').description('run the hub on this node');
  for (const option of serveFlags()) command.addOption(option);
  refuseYurtHubFlags(command);
  command.action(async (options: ServeOptions) => {
    const { runHub } = await import('../hub/run-hub.js');
    await runHub(options, program.version() ?? '');
  });
}
