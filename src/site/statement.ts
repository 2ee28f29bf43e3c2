import { isIP } from 'node:net';
import type { KnownPod } from '../filters/filter.js';

export const MAX_NEIGHBOURS = 63;
export const MAX_PODS = 1024;
export const MAX_ADDRESSES = 8;
const MAX_ANNOTATIONS = 8;
const MAX_FEEDS = 64;
const MAX_NAME_LENGTH = 253;
export const MAX_ANNOTATION_LENGTH = 512;

/** What a hub says about its own node. Only that hub can change it, and no neighbour passes it on. */
export interface Statement {
  /** Its link to the cloud is up. */
  readonly online: boolean;
  /** The cloud has had time to learn all that follows. */
  readonly reported: boolean;
  /** The node's InternalIPs. */
  readonly addresses: readonly string[];
  /** Those of its Node by which the network plugin reaches it. */
  readonly annotations: Readonly<Record<string, string>>;
  /** By uid. Null while the hub does not know its pods. */
  readonly pods: Readonly<Record<string, KnownPod>> | null;
  /** The neighbours that are up. */
  readonly hears: readonly string[];
  /** It lends its own link, which is up. */
  readonly relays: boolean;
  /** The feeds that it takes from the API server itself and offers, each with whether it is live yet. */
  readonly feeds: Readonly<Record<string, boolean>>;
}

export const NOTHING_SAID: Statement = {
  online: false,
  reported: false,
  addresses: [],
  annotations: {},
  pods: null,
  hears: [],
  relays: false,
  feeds: {},
};

type Check = (value: unknown) => boolean;

const isBoolean: Check = (value) => typeof value === 'boolean';
const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);
const textUpTo = (length: number) => (value: unknown) => typeof value === 'string' && value.length <= length;
const isName = textUpTo(MAX_NAME_LENGTH);
const isAddress: Check = (value) => typeof value === 'string' && isIP(value) !== 0 && !value.includes('%');
const listOf = (max: number, each: Check) => (value: unknown) =>
  Array.isArray(value) && value.length <= max && value.every(each);
const recordOf = (max: number, each: Check) => (value: unknown) =>
  isRecord(value) && listOf(max, isName)(Object.keys(value)) && Object.values(value).every(each);
const isPod: Check = (value) =>
  isRecord(value) && isBoolean(value.ready) && isBoolean(value.revived ?? false) && listOf(2, isAddress)(value.ips);

const CHECKS: Record<keyof Statement, Check> = {
  online: isBoolean,
  reported: isBoolean,
  addresses: listOf(MAX_ADDRESSES, isAddress),
  annotations: recordOf(MAX_ANNOTATIONS, textUpTo(MAX_ANNOTATION_LENGTH)),
  pods: (value) => value === null || recordOf(MAX_PODS, isPod)(value),
  hears: listOf(MAX_NEIGHBOURS, isName),
  relays: isBoolean,
  feeds: recordOf(MAX_FEEDS, isBoolean),
};

/** A message is JSON with the fields that have changed. A later release's fields are left out. Throws on nonsense. */
export function readMessage(text: string): Partial<Statement> {
  const message: unknown = JSON.parse(text);
  if (!isRecord(message)) throw new TypeError('it is not an object');
  const fields = Object.entries(CHECKS).filter(([field]) => field in message);
  const [wrong] = fields.find(([field, check]) => !check(message[field])) ?? [];
  if (wrong) throw new TypeError(`"${wrong}" is not valid`);
  return Object.fromEntries(fields.map(([field]) => [field, message[field]]));
}
