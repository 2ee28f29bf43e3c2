import { POOL_LABEL } from '../filters/filter.js';
import { autonomyDuration } from '../kube/document/node-schema.js';
import { KEY_ANNOTATION } from '../site/member.js';
import { type Readiness, TESTIMONY_ANNOTATION } from '../site/witness/testimony.js';
import { OUTAGE_TAINTS } from './tolerations.js';

const UNIT_SECONDS: Readonly<Record<string, number>> = { h: 3600, m: 60, s: 1, ms: 1e-3, us: 1e-6, µs: 1e-6, ns: 1e-9 };
const TERM = /(\d+(?:\.\d*)?|\.\d+)(h|ms|m|s|us|µs|ns)/gy;
// Kubernetes counts a toleration in nanoseconds, in 63 bits.
const MAX_SECONDS = 9e9;

/** What the cloud side needs of a Node. */
export interface NodeRecord {
  readonly addresses: readonly string[];
  /** How long its pods should outlast an outage: Infinity for ever, unset if it has no annotation. */
  readonly autonomySeconds: number | undefined;
  /** The annotation, if it is no duration. That counts as for ever, since a typing mistake must not evict pods. */
  readonly badDuration: string | undefined;
  readonly tainted: boolean;
  readonly ready: boolean;
  /** Unset unless its hub takes part in a site. */
  readonly site?: SiteRecord | undefined;
}

export interface SiteRecord {
  readonly pool: string;
  readonly readiness: Readiness;
  readonly testimony: string | undefined;
}

export interface NodeCondition {
  readonly type: string;
  readonly status: string;
  readonly reason?: string;
  readonly message?: string;
  readonly lastHeartbeatTime?: string;
  readonly lastTransitionTime?: string;
}

export interface NodeJson {
  metadata: { name: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  spec?: { taints?: { key: string; effect: string }[] };
  status?: { addresses?: { address: string }[]; conditions?: NodeCondition[] };
}

export const readNode = (item: Buffer): NodeRecord => recordOf(JSON.parse(item.toString()));

export function recordOf({ metadata, spec, status }: NodeJson): NodeRecord {
  const duration = autonomyDuration(new Map(Object.entries(metadata.annotations ?? {})));
  const seconds = duration === undefined ? undefined : parseDuration(duration);
  const ready = status?.conditions?.find(({ type }) => type === 'Ready');
  const pool = metadata.annotations?.[KEY_ANNOTATION] && metadata.labels?.[POOL_LABEL];
  const readiness = { status: ready?.status ?? '', since: ready?.lastTransitionTime ?? '' };
  return {
    addresses: status?.addresses?.map(({ address }) => address) ?? [],
    autonomySeconds: duration === undefined ? undefined : seconds && seconds <= MAX_SECONDS ? seconds : Infinity,
    badDuration: seconds === undefined ? duration : undefined,
    tainted: spec?.taints?.some(({ key, effect }) => effect === 'NoExecute' && OUTAGE_TAINTS.includes(key)) ?? false,
    ready: ready?.status === 'True',
    site: pool ? { pool, readiness, testimony: metadata.annotations?.[TESTIMONY_ANNOTATION] } : undefined,
  };
}

/** Go's syntax, such as `1h30m`, without a sign. Rounded up to whole seconds. */
function parseDuration(text: string): number | undefined {
  if (text === '0') return 0;
  const terms = [...text.matchAll(TERM)];
  if (terms.length === 0 || terms.map(([term]) => term).join('') !== text) return undefined;
  const seconds = terms.reduce((sum, [, count, unit = '']) => sum + Number(count) * (UNIT_SECONDS[unit] ?? 0), 0);
  // Rounding to nanoseconds first keeps 1.1h from becoming 3961 s.
  return Math.ceil(Number(seconds.toFixed(9)));
}
