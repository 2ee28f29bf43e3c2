import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { ClusterApi } from '../autonomy/cluster-api.js';
import type { NodeJson } from '../autonomy/node-record.js';
import { InputError } from '../base/input-error.js';
import { type Scope, wholeResource } from '../kube/scope.js';
import { parseLabelSelector } from '../kube/selectors.js';
import { ApiError } from '../upstream/api-error.js';
import { type KubectlFlags, kubectlCredentials } from './client-config.js';
import { type EdgeNode, edgeNodeOf } from './edge-node.js';

const NODES = wholeResource({ group: '', version: 'v1', resource: 'nodes' });
const LEASES = wholeResource({ group: 'coordination.k8s.io', version: 'v1', resource: 'leases' });
// Kubernetes supports 5,000 Nodes.
const MAX_OBJECTS = 500_000;
const PLUGIN_POLL_MS = 100;

interface LeaseJson {
  metadata: { name: string };
  spec?: { renewTime?: string };
}

/** Two paged lists, whatever the number of nodes. The nodes come in the order of their names. */
export async function listFleet(
  flags: KubectlFlags & { readonly selector?: string | undefined },
  warn: (text: string) => void,
): Promise<EdgeNode[]> {
  const labels = parseLabelSelector(flags.selector ?? '');
  if (!labels)
    throw new InputError(`"${flags.selector}" is not a label selector; give one such as site=paris,tier!=test`);
  // Of all that is logged, only a failed exec plugin's own words are not in the error too.
  const write = (line: string): void => {
    const { stderr } = JSON.parse(line);
    if (stderr) warn(`the exec plugin said: ${stderr.trim()}`);
  };
  const log = pino({ level: 'warn' }, { write });
  const credentials = await kubectlCredentials(flags, log);
  if (credentials.problem) warn(credentials.problem);
  const api = new ClusterApi(credentials, 'holdfast-fleet', log);
  try {
    // A person's exec plugin may wait for them to log in, which takes longer than a hub would wait.
    await api.login.ready();
    while (api.login.current.whyNone && !api.login.problem) await sleep(PLUGIN_POLL_MS);

    const renewals = await renewalTimes(api, warn);
    const nodes: EdgeNode[] = [];
    for await (const node of objectsOf<NodeJson>(api, { ...NODES, labels })) {
      const edge = edgeNodeOf(node, renewals.get(node.metadata.name), Date.now());
      if (edge) nodes.push(edge);
    }
    return nodes;
  } catch (error) {
    const { message } = error as Error;
    const cause = error instanceof ApiError ? `${message}: ${error.detail}` : message.replace(/; the hub's log .*/, '');
    throw new InputError(`cannot list the Nodes of ${credentials.current.server}: ${cause}`);
  } finally {
    api.stop();
    credentials.close();
  }
}

async function renewalTimes(api: ClusterApi, warn: (text: string) => void): Promise<Map<string, number>> {
  const times = new Map<string, number>();
  try {
    for await (const { metadata, spec } of objectsOf<LeaseJson>(api, { ...LEASES, namespace: 'kube-node-lease' })) {
      times.set(metadata.name, Date.parse(spec?.renewTime ?? ''));
    }
  } catch (error) {
    if (!(error instanceof ApiError && error.code === 403)) throw error;
    warn('you may not list the Leases in kube-node-lease, so a node may have been heard 5 minutes later than shown');
  }
  return times;
}

async function* objectsOf<T>(api: ClusterApi, scope: Scope): AsyncGenerator<T> {
  let count = 0;
  for await (const part of api.listWatch(scope).list()) {
    for (const item of 'items' in part ? part.items : []) {
      if (++count > MAX_OBJECTS) throw new Error(`there are more than ${MAX_OBJECTS} ${scope.resource}`);
      yield JSON.parse(item.toString());
    }
  }
}
