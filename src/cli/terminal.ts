import type { Option } from 'commander';
import { span } from '../base/words.js';
import { flag } from './flags.js';

export { counted, span, timeText } from '../base/words.js';

// Control and formatting characters, by which a name could move the cursor, reorder a line or start another.
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const SIZE_UNITS = [
  ['GiB', 2 ** 30],
  ['MiB', 2 ** 20],
  ['KiB', 2 ** 10],
] as const;

// 1 is what every command exits with when it fails, so it is no verdict.
export const EXIT_CODES = { yes: 0, no: 2, unknown: 3 };

export const outputFlag = (): Option =>
  flag('-o, --output <format>', 'how to print', undefined, 'table').choices(['table', 'json']);

/** Escaped as in JSON. */
export function printable(text: string): string {
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(UNPRINTABLE, (character) => character.split('').map(escaped).join(''));
}

export const jsonText = (value: unknown): string =>
  `${JSON.stringify(value, undefined, 2).split('\n').map(printable).join('\n')}\n`;

/** Aligned columns. Every cell is made printable. */
export function table(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells) for (const [at, cell] of row.entries()) widths[at] = Math.max(widths[at] ?? 0, cell.length);
  const line = (row: string[]): string => row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join('  ');
  return cells.map((row) => `${line(row).trimEnd()}\n`).join('');
}

export const ageOf = (atMs: number): string => span(Date.now() - atMs);

export function bytesText(bytes: number): string {
  const [unit, length] = SIZE_UNITS.find(([, each]) => bytes >= each) ?? ['B', 1];
  return `${Number((bytes / length).toFixed(1))} ${unit}`;
}

/** A reader that has seen enough, such as `head`, is no error. */
export function print(output: string | Buffer): void {
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
  });
  process.stdout.write(output);
}
