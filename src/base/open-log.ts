import { destination, type Logger, pino } from 'pino';

/** JSON lines on stderr. */
export const openLog = (level: string): Logger =>
  pino({ level, base: null, formatters: { level: (level) => ({ level }) } }, destination(2));
