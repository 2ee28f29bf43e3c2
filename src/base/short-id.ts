import { createHash } from 'node:crypto';

export const SHORT_ID_LENGTH = 16;

/** A hash of some JSON values. Keys on disk are made from it, so its result must never change. */
export function shortId(...parts: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('base64url').slice(0, SHORT_ID_LENGTH);
}
