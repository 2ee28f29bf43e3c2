const AGE_UNITS = [
  ['y', 365.25 * 86_400],
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
  ['s', 1],
] as const;

export function span(ms: number): string {
  const seconds = Math.max(0, ms / 1000);
  const [unit, length] = AGE_UNITS.find(([, each]) => seconds >= 2 * each) ?? ['s', 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

export const timeText = (atMs: number): string => new Date(atMs).toISOString().replace(/\.\d+/, '');

export const counted = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;
