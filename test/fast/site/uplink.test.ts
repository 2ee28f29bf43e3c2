import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, service } from '../../support/fake/objects.js';
import { type SiteRig, startSite } from '../../support/site-rig.js';
import { PATIENT, SERVICES, soleFetcher, wayIs, wholeServices } from '../../support/site-uplink.js';

let site: SiteRig;
beforeAll(async () => {
  site = await startSite({
    args: ['--site-relay', '--site-feeds', ...PATIENT],
    prepare: (api) => api.put(service('a')),
  });
  return site.close;
});

test("with its link down, a node's requests go through a neighbour as its own, and come back to its link", async () => {
  const { api, nodes } = site;
  const [, , n3] = nodes;
  await n3.link.refuse();
  await wayIs(n3.hub, /^n[12]$/);
  expect((await n3.hub.status()).servers[0].ownLink).toBeTruthy();
  api.put(configMap('large', { data: { text: 'x'.repeat(500_000) } }));
  const reply = await n3.kubelet.get('/api/v1/namespaces/default/configmaps/large');
  expect(reply.object.data.text).toHaveLength(500_000);
  expect(api.requests('configmaps/large').map(({ user }) => user?.username)).toEqual(['system:node:n3']);

  await n3.kubelet.watch('/api/v1/configmaps?watch=true');
  const relayed = await eventually(() => api.watches('configmaps')[0] ?? false);
  await n3.link.up();
  await wayIs(n3.hub, 'own');
  await eventually(() => expect(api.watches('configmaps')).not.toContain(relayed));
});

test('one hub fetches Services for all, and when it dies another resumes with no list', async () => {
  const { api, nodes } = site;
  const fetcher = await soleFetcher(nodes);
  await eventually(() => expect(api.watches(wholeServices)).toHaveLength(1));
  const others = nodes.filter((one) => one !== fetcher);
  const from = `/api/v1/services?watch=true&resourceVersion=${api.put(service('b')).metadata.resourceVersion}`;
  for (const { kubelet } of others) {
    await eventually(async () => expect((await kubelet.get(...SERVICES)).names).toEqual(['a', 'b', 'kubernetes']));
  }
  const watches = await Promise.all(others.map(({ kubelet }) => kubelet.watch(from, SERVICES[1])));
  const lists = () => api.requests(wholeServices).filter(({ url }) => !url.includes('watch=')).length;
  const before = lists();

  await fetcher.kill();
  api.put(service('c'));
  for (const watch of watches) expect((await watch.next()).object.metadata.name).toBe('c');
  await soleFetcher(others);
  expect(lists()).toBe(before);
});
