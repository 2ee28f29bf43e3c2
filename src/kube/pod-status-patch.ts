import { isIP } from 'node:net';
import { WireError } from './codec.js';
import { type PodAddress, withPrimary } from './pod.js';
import type { PodStatus } from './pod-status.js';

type JsonObject = Readonly<Record<string, unknown>>;

/** The lists of a status that a patch merges, each with the field that names an element. It replaces any other. */
const MERGE_KEYS = new Map([
  ['conditions', 'type'],
  ['podIPs', 'ip'],
  ['hostIPs', 'ip'],
  ['resourceClaimStatuses', 'name'],
  ['nodeAllocatableResourceClaimStatuses', 'resourceClaimName'],
]);
const ORDER = '$setElementOrder/';
const MAX_DEPTH = 16;

/** kubelet's strategic merge patch of a pod's status. */
export interface StatusPatch {
  /** The pod that it is meant for, if it says so. */
  readonly uid: string | undefined;
  /**
   * kubelet reads the pod and sends what differs, so `before` is the status in the pod that it was given, not the
   * result of an earlier patch that was refused.
   */
  applyTo(before: PodStatus): PodStatus;
}

/** It and `applyTo` throw on a malformed patch. */
export function readStatusPatch(patch: Buffer): StatusPatch {
  const { metadata, status } = asObject(parse(patch), 'the body');
  const { uid } = asObject(metadata ?? {}, 'metadata');
  return {
    uid: typeof uid === 'string' ? uid : undefined,
    applyTo(before) {
      if (status === undefined) return before;
      return status === null ? {} : merged({ ...before }, asObject(status, 'status'), 0);
    },
  };
}

/** Throws on an address that is none. */
export function addressIn({ podIP, podIPs = [], conditions = [] }: PodStatus): PodAddress {
  const ips = podIPs.map(({ ip }) => asIp(ip));
  return {
    ips: withPrimary(ips, podIP ? asIp(podIP) : ''),
    ready: conditions.some(({ type, status }) => type === 'Ready' && status === 'True'),
  };
}

/** The part of a patch's effect that endpoints depend on, for which the pod need not be read from the disk. */
export function addressAfterPatch({ ips, ready }: PodAddress, patch: Buffer): PodAddress {
  const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False' }];
  return addressIn(readStatusPatch(patch).applyTo({ podIPs: ips.map((ip) => ({ ip })), conditions }));
}

function merged(before: JsonObject, patch: JsonObject, depth: number): JsonObject {
  if (depth > MAX_DEPTH) throw malformed(`it is nested deeper than ${MAX_DEPTH} levels`);
  if (patch.$patch === 'delete') return {};
  const result = new Map(Object.entries(patch.$patch === 'replace' ? {} : before));
  for (const [name, value] of Object.entries(patch)) {
    if (name.startsWith('$')) continue;
    const [old, key] = [result.get(name), MERGE_KEYS.get(name)];
    if (value === null) result.delete(name);
    else if (key) result.set(name, mergedList(asList(old ?? [], name), asList(value, name), key, depth));
    else result.set(name, isObject(value) ? merged(isObject(old) ? old : {}, value, depth + 1) : value);
  }
  for (const [name, key] of MERGE_KEYS) {
    if (patch[ORDER + name] === undefined) continue;
    // The order names every element of the list that kubelet wants, changed or not.
    const elements = new Map(asList(result.get(name) ?? [], name).map((one) => [one[key], one]));
    const order = asList(patch[ORDER + name], ORDER + name);
    result.set(
      name,
      order.map((one) => elements.get(one[key]) ?? one),
    );
  }
  return Object.fromEntries(result);
}

function mergedList(before: JsonObject[], patch: JsonObject[], key: string, depth: number): JsonObject[] {
  const replaces = patch.some((entry) => entry.$patch === 'replace');
  const elements = new Map(replaces ? [] : before.map((one) => [one[key], one]));
  for (const entry of patch) {
    if (entry.$patch === 'delete') elements.delete(entry[key]);
    else if (!entry.$patch) elements.set(entry[key], merged(elements.get(entry[key]) ?? {}, entry, depth + 1));
  }
  return [...elements.values()];
}

const malformed = (why: string): WireError => new WireError('MALFORMED', `malformed pod status patch: ${why}`);

function parse(patch: Buffer): unknown {
  try {
    return JSON.parse(patch.toString());
  } catch {
    throw malformed('it is not JSON');
  }
}

const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

function asObject(value: unknown, what: string): JsonObject {
  if (!isObject(value)) throw malformed(`${what} is not an object`);
  return value;
}

function asList(value: unknown, what: string): JsonObject[] {
  if (!Array.isArray(value)) throw malformed(`${what} is not a list`);
  return value.map((entry) => asObject(entry, `an entry of ${what}`));
}

function asIp(value: unknown): string {
  if (typeof value !== 'string' || !isIP(value)) throw malformed('a pod IP is not an IP address');
  return value;
}
