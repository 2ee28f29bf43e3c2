import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'node:tls';
import { pino } from 'pino';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { Lan } from '../../../src/site/lan/lan.js';
import { readMember } from '../../../src/site/member.js';
import { loadSiteKey } from '../../../src/site/site-key.js';
import { FEED_HEADER, FEED_PATH, URL_HEADER } from '../../../src/site/uplink/feed-names.js';
import { MAX_JOINED, RELAY_PATH, SERVER_HEADER } from '../../../src/site/uplink/relay.js';
import { PROTOBUF } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, secret, service } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { type SiteRig, startSite } from '../../support/site-rig.js';
import { comesFrom, PATIENT, SERVICES, soleFetcher, wayIs } from '../../support/site-uplink.js';

const SERVICE_FEED = 'services/v1/protobuf/full';
const FLAGS = ['--site-relay', '--site-feeds', '--shared-resources=services,secrets', ...PATIENT];
const WAIT = { timeoutMs: 60_000 };

// n2 and n3 are hubs. The test itself stands in for n1, with n1's key.
let site: SiteRig;
let n1: Lan;
beforeAll(async () => {
  site = await startSite({ args: FLAGS, prepare: (api) => [service('a'), secret('s')].map((one) => api.put(one)) });
  const [first, ...hubs] = site.nodes;
  await first.kill();
  n1 = new Lan({ host: first.address, port: site.port }, pino({ enabled: false }));
  n1.port.useKey(await loadSiteKey(join(first.hub.rootDir, 'pki', 'site.pem'), 'n1'));
  const memberOf = ({ name }) => readMember('json', Buffer.from(JSON.stringify(site.api.get('nodes', name))));
  n1.setMembers('n1', site.nodes.map(memberOf));
  await n1.start();
  await eventually(() => hubs.every(({ name }) => n1.site.neighbours.get(name)?.state === 'up'), WAIT);
  return async () => {
    n1.stop();
    await site.close();
  };
});

async function ask(name, path, headers = {}) {
  const stream = await n1.streams.open(name, path, headers);
  onTestFinished(() => void stream.destroy());
  const [{ ':status': status }] = await once(stream, 'response');
  return { stream, status };
}

test('a hub joins a neighbour to its own API server, whatever address is asked for, and within a limit', async () => {
  let reached = 0;
  const other = createServer((socket) => socket.destroy() && reached++).listen(0, '127.0.0.1');
  onTestFinished(() => void other.close());
  await once(other, 'listening');
  const { stream } = await ask('n2', RELAY_PATH, {
    [SERVER_HEADER]: `127.0.0.1:${(other.address() as AddressInfo).port}`,
  });
  const inner = connect({ socket: stream, ca: site.api.ca.cert, host: '127.0.0.1' }).on('error', () => {});
  await once(inner, 'secureConnect');
  inner.write('GET /api/v1/secrets HTTP/1.1\r\nHost: api\r\nConnection: close\r\n\r\n');
  expect(`${await buffer(inner)}`, "n2's credential is not lent").toMatch(/^HTTP\/1.1 40[13]/);
  expect(reached).toBe(0);

  const more = await Promise.all(Array.from({ length: MAX_JOINED.forOne + 1 }, () => ask('n3', RELAY_PATH)));
  expect(more.filter(({ status }) => status === 429)).toHaveLength(1);
});

test('a hub that is itself relayed relays for nobody, and with no link on the site all are offline', async () => {
  const [, n2, n3] = site.nodes;
  await n2.link.refuse();
  await wayIs(n2.hub, 'n3');
  expect((await ask('n2', RELAY_PATH)).status).toBe(503);
  await eventually(async () => {
    const { stdout } = await runHoldfast(['status', '--root-dir', n2.hub.rootDir]);
    expect(stdout).toMatch(/through the neighbour n3; own link: .*Feed: +services comes from the neighbour n3/s);
  }, WAIT);
  await n3.link.refuse();
  for (const { hub } of [n2, n3]) await wayIs(hub, 'down');
  expect((await n2.kubelet.get(...SERVICES)).names).toEqual(['a', 'kubernetes']);
  for (const { link } of [n2, n3]) await link.up();
  for (const { hub } of [n2, n3]) await wayIs(hub, 'own');
});

test('a reply that is cut on a borrowed link is never taken for a whole one', async () => {
  const [, n2, n3] = site.nodes;
  site.api.put(configMap('large', { data: { text: randomBytes(600_000).toString('base64') } }));
  await n2.link.refuse();
  await wayIs(n2.hub, 'n3');
  const cut = n3.link.cutAfter(300_000, 'refuse');
  const reply = await n2.kubelet.get('/api/v1/configmaps').catch(() => undefined);
  await cut;
  expect(reply?.status).not.toBe(200);
  for (const { link } of [n2, n3]) await link.up();
  for (const { hub } of [n2, n3]) await wayIs(hub, 'own');
});

test('a hub in a drill borrows no link, takes no feed and lends nothing', async () => {
  const hubs = site.nodes.slice(1);
  const fetcher = await soleFetcher(hubs);
  const [{ name, hub, kubelet }] = hubs.filter((one) => one !== fetcher);
  const drill = (...args) => runHoldfast(['drill', '--root-dir', hub.rootDir, ...args]);
  const running = drill('--for=2m', '--allow-evictions');
  await eventually(async () => (await hub.status()).feeds.every(({ is }) => is === 'waiting'), WAIT);
  expect((await ask(name, RELAY_PATH)).status).toBe(503);
  site.api.put(service('during'));
  await eventually(async () => expect((await fetcher.kubelet.get(...SERVICES)).names).toContain('during'), WAIT);
  // Several attempts to reconnect would fit into this.
  await sleep(1500);
  expect((await hub.status()).online).toBe(false);
  expect((await kubelet.get(...SERVICES)).names).toEqual(['a', 'kubernetes']);
  await Promise.all([drill('--end'), running]);
  await eventually(async () => expect((await kubelet.get(...SERVICES)).names).toContain('during'), WAIT);
});

test('a link that a neighbour lends and then stalls is given up, and the cache answers', async () => {
  const [, n2, n3] = site.nodes;
  await n2.hub.restart({ args: [`--site-address=${n2.address}:${site.port}`, ...FLAGS, '--min-probe-timeout=3s'] });
  await n2.link.refuse();
  await wayIs(n2.hub, 'n3');
  await n3.link.silent();
  expect((await n2.kubelet.get('/api/v1/services', SERVICES[1])).names).toContain('a');
  await n2.hub.logged({ msg: "a neighbour's link has stalled", neighbour: 'n3' });
  await n2.hub.restart({ args: [`--site-address=${n2.address}:${site.port}`, ...FLAGS] });
  await n3.link.refuse();
  for (const { link } of [n2, n3]) await link.up();
  for (const { hub } of [n2, n3]) await wayIs(hub, 'own');
  await Promise.all([n2.hears('n1', 'n3'), n3.hears('n1', 'n2')]);
});

test('only Services and EndpointSlices are given out, and only to a node that may read them', async () => {
  const { api, nodes } = site;
  const fetcher = await soleFetcher(nodes.slice(1));
  const { kubelet, hub } = fetcher;
  await kubelet.get('/api/v1/secrets?resourceVersion=0');
  await comesFrom(hub, 'server', 'secrets');
  const list = (feed, { name } = fetcher) =>
    ask(name, FEED_PATH, { [FEED_HEADER]: feed, [URL_HEADER]: '/api/v1/secrets' });
  expect((await list('secrets/v1/json/full')).status).toBe(404);

  const { authorize } = api.auth;
  api.auth.authorize = (user, attributes) => user.username !== 'system:node:n1' && authorize(user, attributes);
  onTestFinished(() => {
    api.auth.authorize = authorize;
  });
  // A yes from when n1 was a hub is remembered for a minute, and on a busy machine another hub may take over the feed.
  const refused = async () => expect((await list(SERVICE_FEED, await soleFetcher(nodes.slice(1)))).status).toBe(403);
  await eventually(refused, { timeoutMs: 90_000, intervalMs: 500 });
});

test.each([
  ['says nothing', () => {}],
  [
    'sends nonsense',
    (stream) => stream.respond({ ':status': 200, 'content-type': PROTOBUF }) ?? stream.write('\xff'.repeat(99)),
  ],
])('a neighbour that offers a feed and %s is left, and no change is lost', async (how, answer) => {
  const hubs = site.nodes.slice(1);
  const asked = new Set();
  const name = how.replace(' ', '-');
  n1.streams.handle(FEED_PATH, (neighbour, stream) => asked.add(neighbour.name) && answer(stream));
  n1.site.say({ feeds: { [SERVICE_FEED]: true } });
  await eventually(() => asked.size === hubs.length, WAIT);
  site.api.put(service(name));
  for (const { kubelet, neighbours } of hubs) {
    await eventually(async () => expect((await kubelet.get(...SERVICES)).names).toContain(name), WAIT);
    if (how !== 'sends nonsense') continue;
    await eventually(async () => expect((await neighbours())[0]).toMatchObject({ name: 'n1', cutOffs: 1 }), WAIT);
  }
});
