import { expect, test } from 'vitest';
import {
  coreEvent,
  coreEvents,
  LONG_AGO,
  newEvent,
  newEvents,
  reportAsKubelet,
  STRATEGIC,
} from '../../support/events.js';
import { eventually } from '../../support/eventually.js';
import { node } from '../../support/fake/objects.js';
import { ApiError } from '../../support/fake/server.js';
import { runHoldfast } from '../../support/hub.js';
import { cache, follow, metricsOf, tokenRequest } from '../admin/operator.js';
import { PODS, QUICK, sharedRig } from '../hub/harness.js';

const rig = sharedRig({
  args: [...QUICK, '--event-interval=10ms', '--min-probe-timeout=20s', '--log-level=debug'],
  prepare: ({ api }) => api.put(node('n1')),
});
const EVENTS = coreEvents();
const LATER = '2021-03-04T06:00:00Z';
const pods = {};

const sent = () => rig.api.requests(({ resource, fromHub }) => resource === 'events' && fromHub);
const senderOf = (name) => sent().findLast(({ body }) => body.includes(`"${name}"`));
const kept = async () => (await rig.hub.status()).events;
const outages = (...args) => runHoldfast(['outages', '--root-dir', rig.hub.rootDir, ...args]);

// The tests are the steps of one outage.

test('offline, an Event gets 202 only from a writer that the API server has said may write it', async () => {
  const { api, node: kubelet } = rig;
  api.auth.authorize = ({ username }, { resource, namespace }) =>
    resource !== 'events' || (!username.endsWith(':mute') && (!username.endsWith(':local') || namespace === 'default'));
  for (const name of ['app', 'local', 'mute', 'expires', 'leaves']) pods[name] = rig.asPod(name);
  await follow(kubelet, PODS);
  for (const client of Object.values(pods)) await client.get('/version');
  // Two APIs for each of five accounts, and for two of them a second question about their own namespace.
  await rig.hub.logged({ msg: 'checked a right to write Events' }, 10);
  expect(api.requests(({ resource }) => resource === 'selfsubjectaccessreviews')).toHaveLength(14);
  await rig.offline();

  const write = async (client, name, path = EVENTS, options = {}) =>
    (await client.post(path, coreEvent(name, {}, path.split('/')[4]), options)).status;
  for (const name of ['app', 'local', 'expires', 'leaves']) expect(await write(pods[name], name)).toBe(202);
  expect([
    await write(pods.mute, 'no'),
    await write(pods.local, 'no', coreEvents('other')),
    await write(rig.client(), 'no'),
    await write(rig.client({ token: 'made-up' }), 'no'),
    await write(pods.app, 'no', `${EVENTS}?dryRun=All`),
    await write(kubelet, 'no', EVENTS, { headers: { 'impersonate-user': 'admin' } }),
  ]).toEqual(Array(6).fill(503));
  expect((await pods.mute.post(EVENTS, coreEvent('no'))).object.message).toContain('(no-right)');
  // One writer can neither read nor change what another has written.
  expect((await pods.local.patch(`${EVENTS}/app`, { count: 9 }, STRATEGIC)).status).toBe(404);
  expect((await kept()).pending).toBe(4);
});

test('a bad Event is refused with the cause', async () => {
  const answer = async (body) => {
    const { status, object } = await rig.node.post(EVENTS, body, { headers: { 'content-type': 'application/json' } });
    return `${status} ${object.message}`;
  };
  expect(await answer('{"metadata":')).toMatch(/^400 .*not JSON/);
  expect(await answer(coreEvent(''))).toMatch(/^400 .*no name/);
  expect(await answer(coreEvent('a', {}, 'other'))).toMatch(/^400 .*namespace/);
  expect(await answer(coreEvent('a', { lastTimestamp: 'noon' }))).toMatch(/^400 .*RFC 3339/);
  expect(await answer(coreEvent('a', { firstTimestamp: 'March 4 2021' }))).toMatch(/^400 .*RFC 3339/);
  const patch = await pods.app.patch(`${EVENTS}/app`, { count: 2, lastTimestamp: 'March 4 2021' }, STRATEGIC);
  expect([patch.status, patch.object.message]).toEqual([400, expect.stringContaining('RFC 3339')]);
  expect(await answer(coreEvent('a', { count: 'many' }))).toMatch(/^400 .*number/);
  expect(await answer(newEvent('a'))).toMatch(/^400 .*not an Event of v1/);
  expect(await answer(coreEvent('a', { message: 'x'.repeat(17_000) }))).toMatch(/^503 .*outbox-refused/);
});

test('repeats are merged, also across a kill of the hub', async () => {
  const { node: kubelet } = rig;
  const repeat = (name, count) => kubelet.patch(`${EVENTS}/${name}`, { count, lastTimestamp: LATER }, STRATEGIC);
  // This is how a recorder goes on with an Event that it made before the outage.
  expect((await repeat('first', 4)).status).toBe(404);
  const same = { message: 'again', futureField: 1 };
  expect((await kubelet.post(EVENTS, coreEvent('first', { ...same, count: 4 }))).status).toBe(202);
  expect((await kubelet.post(EVENTS, coreEvent('first'))).status).toBe(409);
  expect((await repeat('first', 5)).object).toMatchObject({ count: 5, lastTimestamp: LATER });
  expect((await kubelet.patch(`${EVENTS}/first`, { count: 6, reason: 'Other' }, STRATEGIC)).status).toBe(503);
  for (const name of ['overtaken', 'invalid', 'chokes']) await kubelet.post(EVENTS, coreEvent(name));
  await pods.app.post(newEvents(), newEvent('series'));
  const whileDown = async () => expect((await cache(rig.hub, 'purge')).stderr).toContain('not been delivered');
  await rig.reboot({ abrupt: true, whileDown });
  await rig.offline();

  const merged = await kubelet.post(EVENTS, coreEvent('second', same));
  expect(merged.object).toMatchObject({ metadata: { name: 'first' }, count: 6 });
  expect((await repeat('second', 2)).object.count).toBe(7);
  expect((await repeat('first', 8)).object.count).toBe(8);
  expect((await kept()).pending).toBe(9);
});

test("they wait for kubelet's Lease and status, and for a credential that works", async () => {
  const { api, node: kubelet } = rig;
  const status = { containerStatuses: [{ name: 'main', restartCount: 2 }] };
  await eventually(async () => {
    await kubelet.patch('/api/v1/namespaces/default/pods/app/status', { status }, STRATEGIC);
    expect((await outages()).stdout).toMatch(/until now\n(.|\n)*Restarted: +default\/app, 2 times/);
  });
  api.auth.revoke(pods.expires.options.token);
  api.remove('pods', 'leaves');
  const isDelivery = ({ resource, fromHub }) => resource === 'events' && fromHub;
  const fail = (code, name, options) =>
    api.intercept(
      (request) => isDelivery(request) && request.body.includes(name),
      (exchange) => exchange.fail(new ApiError(code)),
      options,
    );
  fail(422, '"invalid"');
  pods.stopChoking = fail(500, '"chokes"');
  fail(401, '', { times: 1 });

  await rig.online();
  await follow(kubelet, PODS);
  api.put(coreEvent('overtaken'));
  expect((await kubelet.patch(`${EVENTS}/overtaken`, { count: 2 }, STRATEGIC)).status).toBe(200);
  expect(await outages()).toMatchObject({ code: 0 });
  expect(sent()).toEqual([]);
  expect(await reportAsKubelet(kubelet, 'n1')).toEqual([201, 200]);
  await eventually(async () => expect((await kept()).problem).toMatch(/refuses the node's credential/));
  expect([sent().length, (await kept()).pending]).toEqual([1, 8]);
  await reportAsKubelet(kubelet, 'n1');
  await eventually(async () => expect((await kept()).pending).toBe(2));
});

test("each arrives with its own times and its writer's credential, or is dropped and counted", async () => {
  const { api, node: kubelet, hub } = rig;
  pods.stopChoking();
  const { token } = (await tokenRequest(kubelet, api.get('pods', 'expires'))).object.status;
  await eventually(async () => expect((await kept()).pending).toBe(0));

  const first = { count: 8, firstTimestamp: LONG_AGO, lastTimestamp: LATER, futureField: 1 };
  expect(api.get('events', 'first')).toMatchObject(first);
  expect(api.get('events', 'overtaken').count).toBe(2);
  expect(['second', 'leaves', 'no'].map((name) => api.get('events', name))).toEqual([undefined, undefined, undefined]);
  expect(senderOf('first').user.username).toBe('system:node:n1');
  expect(senderOf('series')).toMatchObject({ token: pods.app.options.token, certificate: undefined });
  expect(senderOf('expires').token).toBe(token);
  expect(senderOf('leaves')).toMatchObject({ token: pods.leaves.options.token, certificate: undefined });
  expect(await metricsOf(hub)).toMatchObject({
    holdfast_outbox_pending_events: 0,
    'holdfast_outbox_events_total{result="delivered"}': 7,
    'holdfast_outbox_events_total{result="refused"}': 1,
    'holdfast_outbox_events_total{result="writer-gone"}': 1,
  });
});

test('the Node gets one Event with the summary, and `holdfast outages` has the details', async () => {
  const summaries = async () => (await rig.node.get(EVENTS)).object.items.filter((one) => one.reason === 'OutageEnded');
  await eventually(async () => expect((await summaries())[0].message).toContain('7 delivered, 0 waiting, 2 dropped'));
  expect(await summaries()).toMatchObject([{ involvedObject: { kind: 'Node', name: 'n1' }, count: 1 }]);

  await rig.offline();
  await rig.client({ headers: { 'user-agent': 'a\u009bb' } }).get('/api/v1/secrets');
  await rig.online();
  await reportAsKubelet(rig.node, 'n1');
  await eventually(async () => expect(await summaries()).toMatchObject([{ count: 2 }]));

  const [text, json] = await Promise.all([outages(), outages('-o', 'json')]);
  expect(JSON.parse(json.stdout).outages).toMatchObject([{ id: 1, cuts: 2, reboots: 0, events: { delivered: 7 } }]);
  expect(text.stdout).toMatch(/Events: +7 delivered, 0 waiting, 2 dropped \(1 refused, 1 writer-gone\)/);
  expect(text.stdout).toContain('from kubelet: patch pods/status');
  expect(text.stdout).toContain('1 from a\\u009bb: list secrets (never-seen)');
});
