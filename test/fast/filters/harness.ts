import { expect } from 'vitest';
import { FilterSet } from '../../../src/filters/filter-set.js';
import { ENCODINGS, encode } from './objects.js';

export const HUB_CA = '-----BEGIN CERTIFICATE-----\nhub\n-----END CERTIFICATE-----\n';

export const inputs = (changes = {}) => ({
  nodeName: 'edge-1',
  podAddress: { ip: '169.254.2.1', port: 10268 },
  hubCa: HUB_CA,
  serverVersion: { major: 1, minor: 34 },
  pool: 'site-a',
  poolMembers: new Set(['edge-1', 'edge-2']),
  topology: new Map(),
  localPods: new Map(),
  ...changes,
});

export const server = (minor) => ({ serverVersion: { major: 1, minor } });
export const topology = (services) => ({ topology: new Map(Object.entries(services)) });
export const localPods = (pods) => ({ localPods: new Map(Object.entries(pods)) });

export const target = (client, resource, changes = {}) => ({
  client,
  group: resource === 'endpointslices' ? 'discovery.k8s.io' : '',
  version: 'v1',
  resource,
  namespace: '',
  name: '',
  ...changes,
});

export function filterSet(options = {}) {
  const misses: string[] = [];
  const onMiss = (filter, why) => misses.push(`${filter} ${why}`);
  return { misses, set: new FilterSet({ enabled: true, disabled: [], extraClients: new Map(), onMiss, ...options }) };
}

/** JSON's members may come in any order, and an empty list is the same as none. */
const parse = (bytes) =>
  JSON.parse(bytes.toString(), (_key, value) => (Array.isArray(value) && value.length === 0 ? undefined : value));

/** Checks both encodings, protobuf byte for byte. `expected` is an object, 'untouched' or 'hidden'. */
export function expectFiltered(request, changes, kind, object, expected) {
  const { set, misses } = filterSet();
  const chain = set.chain(request, inputs(changes));
  for (const encoding of ENCODINGS) {
    const item = encode(encoding, kind, object);
    const result = chain.apply(encoding, item);
    expect(misses).toEqual([]);
    expect(item).toEqual(encode(encoding, kind, object));
    if (expected === 'untouched') expect(result, encoding).toBe(item);
    else if (expected === 'hidden') expect(result, encoding).toBeUndefined();
    else if (encoding === 'json') expect(parse(result)).toEqual(parse(encode(encoding, kind, expected)));
    else expect(result?.toString('latin1')).toBe(encode(encoding, kind, expected).toString('latin1'));
  }
}

export const meta = (path, more = {}) => {
  const [namespace, name] = path.split('/');
  return { name, namespace, future: 'kept', ...more };
};
