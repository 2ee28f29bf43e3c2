import { randomBytes } from 'node:crypto';
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import type { Caller } from '../identity/authenticator.js';
import type { KubeRequest } from '../kube/request.js';
import { Refusal } from '../kube/status.js';

export type RequestHeaders = Record<string, string | string[] | undefined>;

const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'transfer-encoding', 'upgrade'];
const NOT_SENT_UP = new Set([
  ...HOP_BY_HOP,
  ...['authorization', 'content-length', 'expect', 'host', 'http2-settings', 'proxy-authorization', 'via'],
]);
// The length is stated again by whoever knows the bytes that are sent.
const NOT_SENT_DOWN = new Set([...HOP_BY_HOP, 'content-length']);
const THIS_HUB = `1.1 holdfast-${randomBytes(4).toString('hex')}`;

/** Repeated headers stay apart: the API server does not split Impersonate-Group at commas. */
export function headersForUpstream(raw: readonly string[], given: IncomingHttpHeaders, caller: Caller): RequestHeaders {
  if (given.via?.includes(THIS_HUB)) {
    throw new Refusal(508, 'the API server address leads back to this hub; correct --server-addr or the kubeconfig');
  }
  const headers = new Map<string, string | string[]>([['via', given.via ? `${given.via}, ${THIS_HUB}` : THIS_HUB]]);
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at]?.toLowerCase() ?? '';
    const value = raw[at + 1] ?? '';
    // X-Remote-* name the user to a server that takes the node's certificate for a front proxy's.
    if (name.startsWith(':') || name.startsWith('x-remote-') || NOT_SENT_UP.has(name)) continue;
    const earlier = headers.get(name);
    headers.set(name, earlier === undefined ? value : [earlier, value].flat());
  }
  if (caller.authorization !== undefined) headers.set('authorization', caller.authorization);
  return Object.fromEntries(headers);
}

/** The headers that say whom a caller acts as, in one order however they came. The order of groups means nothing. */
export function impersonationIn(headers: RequestHeaders): RequestHeaders {
  const names = Object.keys(headers).filter((name) => name.startsWith('impersonate-'));
  return Object.fromEntries(
    names.sort().map((name) => {
      const value = headers[name];
      return [name, name === 'impersonate-group' && Array.isArray(value) ? value.toSorted() : value];
    }),
  );
}

export function headersForClient(given: IncomingHttpHeaders, encoding: 'as it came' | 'plain'): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = {};
  for (const [name, value] of Object.entries(given)) {
    const dropped = name.startsWith(':') || NOT_SENT_DOWN.has(name);
    if (!dropped && (name !== 'content-encoding' || encoding === 'as it came')) headers[name] = value;
  }
  return headers;
}

function ageInWords(seconds: number): string {
  if (seconds < 120) return `${seconds} seconds`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} minutes`;
  return seconds < 2 * 86_400 ? `${Math.floor(seconds / 3600)} hours` : `${Math.floor(seconds / 86_400)} days`;
}

/** RFC 9211. Only kubectl is warned: other clients would log the warning on every request. */
export function replayHeaders(
  contentType: string,
  confirmedAtMs: number,
  { client, verb }: KubeRequest,
): OutgoingHttpHeaders {
  const seconds = Math.floor((Date.now() - confirmedAtMs) / 1000);
  // A clock that has gone back gives an age below zero.
  const age = seconds < 0 ? 'of unknown age' : `${ageInWords(seconds)} old`;
  const warning = `299 - "holdfast: the API server is out of reach; this is from the node's cache and is ${age}"`;
  return {
    'content-type': contentType,
    'cache-status': 'holdfast; hit; detail=offline',
    age: `${Math.max(0, seconds)}`,
    // The age of discovery would be printed beside that of the objects.
    ...(client.startsWith('kubectl') && verb !== 'discovery' && { warning }),
  };
}

/** For a refusal that is based on what the cache holds. */
export const HIT_HEADERS: OutgoingHttpHeaders = { 'cache-status': 'holdfast; hit' };

/** For an answer from a view that is kept, or has just been brought, up to date. */
export function currentHeaders(contentType: string, detail: 'shared' | 'caught-up'): OutgoingHttpHeaders {
  return { 'content-type': contentType, 'cache-status': `holdfast; hit; detail=${detail}`, age: '0' };
}
