import type { Diagnosis, LinkError, UpstreamReply } from './exchange.js';

export type Health =
  | { readonly state: 'unknown'; readonly sinceMs: number }
  /** `through` names the neighbour whose link it is reached by, and `ownLink` says why this node's is not used. */
  | { readonly state: 'up'; readonly sinceMs: number; readonly through?: string; readonly ownLink?: string }
  | ({ readonly state: 'down'; readonly sinceMs: number; readonly reason: string } & Partial<Diagnosis>);

export type Problem = Pick<LinkError, 'message' | 'diagnosis'>;

export const downSince = (sinceMs: number, { message, diagnosis }: Problem): Health => ({
  state: 'down',
  sinceMs,
  reason: message,
  ...diagnosis,
});

/** Returns the problem, if there is one. A 401 or 403 is none, because it shows that the server is running. */
export async function discardProbe({ status, body }: UpstreamReply): Promise<Problem | undefined> {
  for await (const _ of body);
  return status >= 500 ? { message: `the server answers its health check with ${status}` } : undefined;
}
