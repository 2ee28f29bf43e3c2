import { type NodeJson, recordOf } from '../autonomy/node-record.js';
import { BOOT_CONDITION, splitFacts } from '../sync/hub-facts.js';

const EDGE_LABEL = 'openyurt.io/is-edge-worker';
const DAY_MS = 86_400_000;

/** One node of `holdfast fleet -o json`. What is not known is null, so that every node has every field. */
export interface EdgeNode {
  readonly name: string;
  readonly link: 'up' | 'down';
  readonly verdict: 'yes' | 'no' | 'unknown';
  readonly reason: string;
  readonly message: string;
  readonly version: string | null;
  readonly rejoinUntil: string | null;
  /** Whole days until `rejoinUntil`. Negative once that has passed. */
  readonly autonomyDays: number | null;
  /** How long into an outage its pods are kept from eviction. */
  readonly podsKeptSeconds: number | 'forever' | null;
  readonly lastHeard: string | null;
}

const NO_HUB = { status: 'Unknown', reason: 'NoHub', message: 'no hub has published a verdict on this Node' };

const timeOrNull = (atMs: number | undefined): string | null => (atMs ? new Date(atMs).toISOString() : null);

/**
 * Undefined unless the Node has a hub's condition or the edge label.
 * @param renewedAtMs When its kubelet last renewed its Lease.
 */
export function edgeNodeOf(node: NodeJson, renewedAtMs: number | undefined, nowMs: number): EdgeNode | undefined {
  const condition = (type: string) => node.status?.conditions?.find((one) => one.type === type);
  const [boot, ready] = [condition(BOOT_CONDITION), condition('Ready')];
  if (!boot && node.metadata.labels?.[EDGE_LABEL] !== 'true') return undefined;
  const { status, reason = '', message: text = '' } = boot ?? NO_HUB;
  const { message, version, rejoinUntilMs } = splitFacts(text);
  const kept = recordOf(node).autonomySeconds;
  return {
    name: node.metadata.name,
    // The control plane's own judgement, which does not depend on the node's clock as the Lease's time does.
    link: ready && ready.status !== 'Unknown' ? 'up' : 'down',
    verdict: status === 'True' ? 'yes' : status === 'False' ? 'no' : 'unknown',
    reason,
    message,
    version: version ?? null,
    rejoinUntil: timeOrNull(rejoinUntilMs),
    autonomyDays: rejoinUntilMs ? Math.floor((rejoinUntilMs - nowMs) / DAY_MS) : null,
    podsKeptSeconds: kept === Infinity ? 'forever' : (kept ?? null),
    lastHeard: timeOrNull(Math.max(renewedAtMs || 0, Date.parse(ready?.lastHeartbeatTime ?? '') || 0)),
  };
}

/** A verdict from before an outage may no longer hold, and a node that cannot rejoin needs a visit whatever it says. */
export function answerFor(nodes: readonly EdgeNode[]): EdgeNode['verdict'] {
  if (nodes.some(({ verdict, autonomyDays }) => verdict === 'no' || (autonomyDays ?? 0) < 0)) return 'no';
  return nodes.length > 0 && nodes.every(({ verdict, link }) => verdict === 'yes' && link === 'up') ? 'yes' : 'unknown';
}
