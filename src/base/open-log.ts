import { destination, type Logger, pino } from 'pino';

export type LogFormat = 'json' | 'text';

// The journal takes a line's priority from such a prefix, and adds the time itself.
const PRIORITIES: Readonly<Record<string, number>> = { fatal: 2, error: 3, warn: 4, info: 6, debug: 7, trace: 7 };

/** Values come from requests, and must not start another line or drive the terminal. */
const escaped = (text: string): string =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (one) => `\\u${one.codePointAt(0)?.toString(16).padStart(4, '0')}`);

function fieldText([name, value]: [string, unknown]): string {
  if (name.endsWith('AtMs') && typeof value === 'number') return `${name.slice(0, -2)}=${new Date(value).toJSON()}`;
  return `${name}=${typeof value === 'string' && /^[\w./:@-]+$/.test(value) ? value : JSON.stringify(value)}`;
}

function asText(json: string): string {
  const { level, time, msg, ...fields } = JSON.parse(json);
  const start = process.env.JOURNAL_STREAM ? `<${PRIORITIES[level]}>` : `${new Date(time).toJSON()} `;
  const words = [level === 'info' ? [] : `${level}:`, msg ?? [], Object.entries(fields).map(fieldText)].flat();
  return `${start}${escaped(words.join(' '))}\n`;
}

/** One line on stderr for each record. */
export const openLog = (level: string, format: LogFormat = 'json'): Logger =>
  pino(
    {
      level,
      base: null,
      formatters: { level: (level) => ({ level }) },
      hooks: format === 'text' ? { streamWrite: asText } : {},
    },
    destination(2),
  );
