import { isIP } from 'node:net';
import { WireError } from './codec.js';
import { type PodAddress, withPrimary } from './pod.js';

type JsonObject = Readonly<Record<string, unknown>>;

/**
 * Applies kubelet's strategic merge patch of a pod's status. kubelet reads the pod and sends what differs, so
 * `before` is the address in the pod that it was given, not the result of an earlier patch that was refused.
 */
export function addressAfterPatch(before: PodAddress, patch: Buffer): PodAddress {
  const { status } = asObject(parse(patch), 'the body');
  if (status === undefined) return before;
  const nothing = { ips: [], ready: false };
  if (status === null) return nothing;
  const changes = asObject(status, 'status');
  if (changes.$patch === 'delete') return nothing;
  const base = changes.$patch === 'replace' ? nothing : before;
  return { ips: ipsAfter(base.ips, changes), ready: readyAfter(base.ready, changes.conditions) };
}

function ipsAfter(before: readonly string[], status: JsonObject): readonly string[] {
  const { podIP, podIPs, '$setElementOrder/podIPs': order } = status;
  let ips = before;
  if (podIPs === null) {
    ips = podIP === undefined ? before.slice(0, 1) : [];
  } else if (podIPs !== undefined) {
    const entries = asList(podIPs, 'podIPs');
    const marked = (directive: unknown) => entries.filter((entry) => entry.$patch === directive);
    const deleted = marked('delete').map((entry) => asIp(entry.ip));
    const kept = marked('replace').length > 0 ? [] : before.filter((ip) => !deleted.includes(ip));
    ips = [...new Set([...marked(undefined).map((entry) => asIp(entry.ip)), ...kept])];
  }
  // The order names every element of the list that kubelet wants, changed or not.
  if (order !== undefined) ips = asList(order, '$setElementOrder/podIPs').map((entry) => asIp(entry.ip));
  return withPrimary(ips, (podIP ?? '') === '' ? '' : asIp(podIP));
}

function readyAfter(before: boolean, conditions: unknown): boolean {
  if (conditions === undefined) return before;
  if (conditions === null) return false;
  const entries = asList(conditions, 'conditions');
  const ready = entries.find((entry) => entry.type === 'Ready');
  if (ready?.$patch === 'delete') return false;
  // An entry without a status changes only the condition's times or reason.
  if (ready?.status === undefined) return before && !entries.some((entry) => entry.$patch === 'replace');
  if (ready.status !== null && typeof ready.status !== 'string') throw malformed('the Ready status is not a string');
  return ready.status === 'True';
}

const malformed = (why: string): WireError => new WireError('MALFORMED', `malformed pod status patch: ${why}`);

function parse(patch: Buffer): unknown {
  try {
    return JSON.parse(patch.toString());
  } catch {
    throw malformed('it is not JSON');
  }
}

function asObject(value: unknown, what: string): JsonObject {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw malformed(`${what} is not an object`);
  return value as JsonObject;
}

function asList(value: unknown, what: string): JsonObject[] {
  if (!Array.isArray(value)) throw malformed(`${what} is not a list`);
  return value.map((entry) => asObject(entry, `an entry of ${what}`));
}

function asIp(value: unknown): string {
  if (typeof value !== 'string' || !isIP(value)) throw malformed('a pod IP is not an IP address');
  return value;
}
