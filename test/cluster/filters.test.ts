import { readFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { ALL_FILTERS } from '../../src/filters/all-filters.js';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { reading, sourceOf } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';
import { MAIN_VERSION, VERSIONS } from '../support/real/versions.js';
import { itemsOf } from './filters/endpoint-schemas.js';
import { createProbes, POD_ADDRESS } from './filters/probes.js';

const read = (path) => readFile(new URL(`../../${path}`, import.meta.url), 'utf8');

/** A version's column of the table under "Versions" in docs/filters.md. Each holds until the next one's release. */
async function documented(version) {
  const section = (await read('docs/filters.md')).split('\n## ').find((text) => text.startsWith('Versions'));
  const [head, , ...rows] = section.match(/^\|.*/gm).map((row) => row.split('|').map((cell) => cell.trim()));
  const column = head.findLastIndex((cell) => Number(/^1\.(\d+)/.exec(cell)?.[1]) <= Number(version.split('.')[1]));
  return Object.fromEntries(rows.map((row) => [`${row[1].replaceAll('`', '')}: ${row[2]}`, row[column]]));
}

test('the table in the docs has every filter', async () => {
  const filters = new Set(Object.keys(await documented(MAIN_VERSION)).map((row) => row.split(':')[0]));
  expect(filters).toEqual(new Set(ALL_FILTERS.map(({ name }) => name)));
});

test.each(VERSIONS)('on %s the filters do what the table in the docs says', async (version) => {
  const cluster = await sharedCluster(version);
  const name = uniqueName('node');
  // For this node alone, since the cluster is shared. kubelet gets the rest through the pods that mount them.
  const shipped = parseAllDocuments(await read('deploy/rbac.yaml')).flatMap((each) => each.toJS().rules ?? []);
  await cluster.grant(`system:node:${name}`, [...shipped, reading('', 'configmaps', 'secrets')]);
  const { namespace, probes, podStatuses, registration } = await createProbes(cluster, name);
  const rules = [reading('', 'services', 'endpoints', 'pods'), reading('discovery.k8s.io', 'endpointslices')];
  const token = await cluster.serviceAccountToken(namespace, 'kube-proxy', rules);
  const edge = await useEdge(cluster, { name, args: ['--pod-address', POD_ADDRESS] });
  const clients = {
    kubelet: edge.node,
    'calico-node': edge.client({ token, headers: { 'user-agent': 'calico-node/v0.0.0' } }),
    'kube-proxy': edge.client({ token, headers: { 'user-agent': 'kube-proxy/v1' } }),
  };
  const sources = new Set();

  /** "yes" for the filtered value, "no" for the one that the API server holds, and "-" if it has no such API. */
  async function column(accept, query, online) {
    const cells = {};
    for (const { row, client, path, object, pick, filtered, original } of probes) {
      if (original === undefined) cells[row] = '-';
      else {
        const reply = await clients[client].get(path + query, { accept });
        expect(reply.status, `${row}: ${reply.text}`).toBe(200);
        expect(sourceOf(reply) === 'offline', row).toBe(!online);
        sources.add(`${sourceOf(reply)} ${reply.headers['content-type']}`);
        const item = itemsOf(reply).find(({ metadata }) => metadata.name === object);
        const value = item ? pick(item) : 'hidden';
        const verdicts = { yes: filtered(edge.hub), no: original };
        cells[row] = Object.keys(verdicts).find((key) => isDeepStrictEqual(value, verdicts[key])) ?? value;
      }
    }
    return cells;
  }

  const table = await documented(version);
  const offlineOnly = ([row, cell]) => [
    row,
    /^(localendpoints|mendpods|nodeaddress|podaddress)/.test(row) && cell === 'yes' ? 'no' : cell,
  ];
  const whileOnline = Object.fromEntries(Object.entries(table).map(offlineOnly));
  await eventually(async () => {
    const { filters, serverVersion } = await edge.hub.status();
    expect(serverVersion).toContain(`v${version}.`);
    expect(filters.filter(({ state }) => state !== 'active')).toEqual([]);
  });
  const encodings = [ACCEPT.json, ACCEPT.protobuf];
  for (const accept of encodings)
    for (const query of ['', '&resourceVersion=0']) expect(await column(accept, query, true)).toEqual(whileOnline);

  await edge.offline();
  await edge.reboot();
  const headers = { 'content-type': 'application/strategic-merge-patch+json' };
  for (const { path, patch } of podStatuses) expect((await edge.node.patch(path, patch, { headers })).status).toBe(503);
  await edge.hub.logged({ msg: 'a pod has run to its end, and will not run again' });
  expect((await edge.node.post('/api/v1/nodes', registration)).status).toBe(503);
  await edge.hub.logged({ msg: "kubelet reports a new address, which the node's clients are shown" });
  for (const accept of encodings) expect(await column(accept, '', false)).toEqual(table);

  // Forwarded, shared and offline, each in both encodings.
  expect(sources.size).toBe(6);
  const { filters, serverVersion } = await edge.hub.status();
  expect(serverVersion).toContain(`v${version}.`);
  expect(filters.filter(({ misses }) => misses > 0)).toEqual([]);
});
