export const OUTAGE_TAINTS = ['node.kubernetes.io/not-ready', 'node.kubernetes.io/unreachable'];
/** On a pod: JSON that maps each taint whose toleration was changed to the seconds that it had. */
export const ORIGINALS_ANNOTATION = 'holdfast/original-toleration-seconds';

export interface Toleration {
  readonly key?: string;
  readonly operator?: string;
  readonly value?: string;
  readonly effect?: string;
  readonly tolerationSeconds?: number | undefined;
}

export interface PodRecord {
  readonly resourceVersion: string;
  readonly nodeName: string;
  readonly tolerations: readonly Toleration[];
  readonly originals: string | undefined;
  /** Being deleted, or the mirror of a static pod, which no eviction stops. */
  readonly exempt: boolean;
}

interface PodJson {
  metadata: { resourceVersion: string; deletionTimestamp?: string; annotations?: Record<string, string> };
  spec: { nodeName: string; tolerations?: Toleration[] };
}

export function readPod(item: Buffer): PodRecord {
  const { metadata, spec } = JSON.parse(item.toString()) as PodJson;
  return {
    resourceVersion: metadata.resourceVersion,
    nodeName: spec.nodeName,
    // The largest int64 means "no limit" to Kubernetes, and would not survive as a JavaScript number.
    tolerations: (spec.tolerations ?? []).map((one) => (secondsOf(one) >= 2 ** 63 ? lasting(one, Infinity) : one)),
    originals: metadata.annotations?.[ORIGINALS_ANNOTATION],
    exempt: !!metadata.deletionTimestamp || !!metadata.annotations?.['kubernetes.io/config.mirror'],
  };
}

export interface Step {
  /** `lift` only takes limits away, and is always safe. `limit` must wait until Kubernetes has seen the lift. */
  readonly kind: 'lift' | 'limit';
  readonly tolerations: readonly Toleration[];
  readonly originals: string | undefined;
}

/**
 * The next write towards the tolerations that the pod should have, if any. Kubernetes keeps an eviction that it has
 * scheduled when `tolerationSeconds` changes, and cancels it only when the field goes. So every change is two steps.
 */
export function nextStep(pod: PodRecord, autonomySeconds: number | undefined): Step | undefined {
  if (pod.exempt) return undefined;
  const recorded = parseOriginals(pod.originals);
  const goals = OUTAGE_TAINTS.map((taint) => {
    // A pod with no toleration is evicted at once.
    const now = secondsOf(pod.tolerations.find((one) => tolerates(one, taint)) ?? { tolerationSeconds: 0 });
    const original = recorded.get(taint) ?? now;
    return { taint, now, original, wanted: Math.max(original, autonomySeconds ?? original) };
  });
  const changes = goals.filter(({ now, wanted }) => now !== wanted);
  const kind = changes.some(({ now }) => now !== Infinity) ? 'lift' : 'limit';
  const kept = goals.filter((goal) => goal.original !== goal.wanted || (kind === 'lift' && changes.includes(goal)));
  const originals = kept.length > 0 ? Object.fromEntries(kept.map((goal) => [goal.taint, goal.original])) : undefined;
  if (changes.length === 0 && kept.length === recorded.size) return undefined;

  let { tolerations } = pod;
  for (const { taint, wanted } of changes) tolerations = set(tolerations, taint, kind === 'lift' ? Infinity : wanted);
  return { kind, tolerations, originals: originals && JSON.stringify(originals) };
}

/** Kubernetes uses the first toleration that matches. One that covers other taints too is not touched, but preceded. */
function set(tolerations: readonly Toleration[], taint: string, seconds: number): Toleration[] {
  const first = tolerations.find((one) => tolerates(one, taint));
  if (first?.key === taint && first.effect === 'NoExecute') {
    return tolerations.map((one) => (one === first ? lasting(one, seconds) : one));
  }
  return [lasting({ key: taint, operator: 'Exists', effect: 'NoExecute' }, seconds), ...tolerations];
}

const secondsOf = (toleration: Toleration): number => toleration.tolerationSeconds ?? Infinity;

const lasting = (toleration: Toleration, seconds: number): Toleration => ({
  ...toleration,
  tolerationSeconds: seconds === Infinity ? undefined : seconds,
});

function tolerates({ key, operator = 'Equal', value, effect }: Toleration, taint: string): boolean {
  const anyValue = operator === 'Exists' || (operator === 'Equal' && !value);
  return (!effect || effect === 'NoExecute') && (!key || key === taint) && anyValue;
}

/** Anyone who can edit the pod can edit this, so what makes no sense is ignored. */
function parseOriginals(text = '{}'): Map<string, number> {
  try {
    const json = JSON.parse(text) as Record<string, number>;
    const usable = OUTAGE_TAINTS.filter((taint) => Number.isSafeInteger(json[taint]));
    return new Map(usable.map((taint) => [taint, Number(json[taint])]));
  } catch {
    return new Map();
  }
}
