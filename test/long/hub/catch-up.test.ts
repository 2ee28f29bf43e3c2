import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap } from '../../support/fake/objects.js';
import { brief, configMaps, STREAMING, take } from '../../support/requests.js';
import { useRig } from '../../support/use-rig.js';

const large = (name, text = 'x') => configMap(name, { data: { text: text.repeat(40_000) } });
const any = (namespace) => `${configMaps(namespace)}?resourceVersion=0`;
const seen = (reply) => [reply.headers['cache-status'] ?? 'server', ...reply.names];

test('a stored view is listed again if it is small, compacted, much changed, or ahead of the server', async () => {
  const rig = await useRig();
  const { api, node } = rig;
  const spaces = ['compacted', 'changed', 'quiet', 'restored'];
  for (const namespace of spaces) api.put(large(`${namespace}/a`));
  api.put(configMap('small/a'));
  await node.get(any('compacted'));
  api.put(configMap('compacted/b'));
  api.compact();
  const backup = api.resourceVersion;
  api.put(configMap('restored/lost'));
  for (const namespace of ['small', ...spaces.slice(1)]) await node.get(any(namespace));
  await rig.reboot();
  for (const text of 'abc') api.put(large('changed/a', text));
  api.put(configMap('changed/b'));
  api.remove('configmaps', 'quiet/a');

  expect(seen(await node.get(any('quiet')))).toEqual(['holdfast; hit; detail=caught-up']);
  expect(seen(await node.get(any('small')))).toEqual(['server', 'a']);
  expect(api.requests(({ fromHub, namespace }) => fromHub && namespace === 'small')).toEqual([]);
  expect(seen(await node.get(any('compacted')))).toEqual(['server', 'a', 'b']);
  expect(seen(await node.get(any('changed')))).toEqual(['server', 'a', 'b']);
  api.rewind(backup);
  expect(seen(await node.get(any('restored')))).toEqual(['server', 'a']);
});

test("a streaming list is whole if the link cuts the hub's list, and ends with the watch behind it", async () => {
  const rig = await useRig({ api: { gzipAboveBytes: Number.POSITIVE_INFINITY } });
  const { api, node, link } = rig;
  const names = [...'abcde'];
  for (const name of names) api.put(large(`shop/${name}`));
  const url = `${configMaps('shop')}?${STREAMING}`;
  const opening = [...names.map((name) => `ADDED ${name}`), 'BOOKMARK'];

  const first = await node.watch(url);
  expect(await take(first, opening.length)).toEqual(opening);
  expect(api.requests('/configmaps').map(({ verb }) => verb)).toEqual(['list', 'watch']);
  api.watches('/configmaps')[0].fail();
  expect(brief(await first.next())).toBe('ERROR 410');
  expect(await first.ended).toBe('clean');

  const abandoned = await node.watch(url);
  abandoned.close();
  await eventually(() => expect(api.watches('/configmaps')).toEqual([]));

  const cut = link.cutAfter(100_000, 'refuse');
  const second = await node.watch(url);
  await cut;
  expect(second.headers['cache-status']).toContain('detail=offline');
  expect(await take(second, opening.length)).toEqual(opening);
});
