const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, y: 365 * 86_400 };
type Unit = keyof typeof SECONDS;

/** Below each limit, the units in which Kubernetes prints an age. */
const STEPS: readonly (readonly [limit: number, first: Unit, second?: Unit])[] = [
  [2 * SECONDS.m, 's'],
  [10 * SECONDS.m, 'm', 's'],
  [3 * SECONDS.h, 'm'],
  [8 * SECONDS.h, 'h', 'm'],
  [2 * SECONDS.d, 'h'],
  [8 * SECONDS.d, 'd', 'h'],
  [2 * SECONDS.y, 'd'],
  [8 * SECONDS.y, 'y', 'd'],
];

/** As in kubectl's AGE column. */
export function ageOf(timestamp: string | undefined, nowMs = Date.now()): string {
  if (!timestamp) return '<unknown>';
  const elapsed = Math.trunc((nowMs - Date.parse(timestamp)) / 1000);
  if (!(elapsed >= -1)) return '<invalid>';
  const seconds = Math.max(elapsed, 0);
  const [, first = 'y', second] = STEPS.find(([limit]) => seconds < limit) ?? [];
  const rest = second && Math.floor((seconds % SECONDS[first]) / SECONDS[second]);
  return `${Math.floor(seconds / SECONDS[first])}${first}${rest ? `${rest}${second}` : ''}`;
}
