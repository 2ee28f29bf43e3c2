import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { joinCluster, rejoinCluster } from '../../../src/membership/bootstrap.js';
import { LinkError } from '../../../src/upstream/exchange.js';
import { Upstream } from '../../../src/upstream/upstream.js';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';
import { writeKubeconfig } from '../../support/pki.js';
import { sharedRig } from '../hub/harness.js';
import { isReplayed, PODS } from '../link/harness.js';

const rig = sharedRig({ args: ['--log-level=debug'] });
const PAST = { notBefore: new Date('2001-01-01'), notAfter: new Date('2002-01-01') };
const TOKEN = 'abcdef.0123456789abcdef';
const bootstrap = (changes = {}) => ({
  ...{ token: TOKEN, kubeconfig: rig.kubeconfig, certDir: join(rig.dir, 'pki'), timeoutMs: 0, onWaiting() {} },
  ...changes,
});

test("the hub's token is the node's whatever certificate is beside it, and never leaves the node", async () => {
  const { api, hub, client } = rig;
  api.put(pod('a'));
  const file = join(hub.rootDir, 'pki/kubelet.token');
  const token = (await readFile(file, 'utf8')).trim();
  expect((await stat(file)).mode & 0o777).toBe(0o600);
  const expired = await api.ca.node('n1', PAST);
  for (const shown of [{ token }, { token, ...expired }]) expect((await client(shown).get(PODS)).names).toEqual(['a']);
  expect(JSON.stringify(api.log.map(({ headers }) => headers)) + hub.output).not.toContain(token);
  for (const shown of [expired, { token: `${token}0` }]) expect((await client(shown).get(PODS)).status).toBe(401);
});

test.each([
  [{ token: 'abcdef' }, /no bootstrap token/],
  [{ token: `\uFEFF${TOKEN}\r\n` }, /does not know this token/],
  [{ nodeName: 'n2' }, /the certificate is for n1/],
  [{ certDir: '/dev/null/pki' }, /cannot write beside/],
])('a rejoin with %o names the cause', async (changes, cause) => {
  await expect(rejoinCluster(bootstrap(changes))).rejects.toThrow(cause);
});

test('a node that has a token is not rejoined, and one that has joined is not joined again', async () => {
  const cluster = { server: rig.link.url, ca: rig.api.ca.cert };
  const kubeconfig = await writeKubeconfig(join(rig.dir, 'token.conf'), { ...cluster, token: 'own' });
  await expect(rejoinCluster(bootstrap({ kubeconfig }))).rejects.toThrow(/has no node's certificate/);
  await expect(joinCluster(bootstrap({ cluster, nodeName: 'n1' }))).rejects.toThrow(/this node has joined/);
});

test.each([
  [undefined, true],
  [new LinkError('expired', false), false],
])("at a start with the lock-out %s, a pod's reply counts as the link's return: %s", async (lockOut, confirmed) => {
  const upstream = new Upstream({
    ...{ servers: [new URL(rig.link.url)], lbMode: 'priority', userAgent: 'test', log: { info() {}, warn() {} } },
    timings: { probeAfterMs: 5000, idleProbeMs: 30_000, minPatienceMs: 60_000, maxPatienceMs: 60_000 },
    identity: () => ({ ca: rig.api.ca.cert }),
    lockOut: () => lockOut,
  });
  onTestFinished(() => upstream.stop());
  await upstream.call({ lane: 'caller' }, '/version');
  expect(upstream.confirmed).toBe(confirmed);
});

test('an expired certificate is an outage for the node and its pods, which a new one ends', async () => {
  const { api, hub, link, kubeconfig, client, asPod, online } = rig;
  const kubelet = client({ token: (await readFile(join(hub.rootDir, 'pki/kubelet.token'), 'utf8')).trim() });
  const app = asPod('a');
  for (const one of [kubelet, app]) await one.get(PODS);
  await hub.reviewed(app.options.token);
  const valid = await readFile(kubeconfig);
  await writeKubeconfig(kubeconfig, { server: link.url, ca: api.ca.cert, ...(await api.ca.node('n1', PAST)) });
  // A certificate that the hub does not know makes it read its files at once.
  const stranger = client(await api.ca.node('n2'));
  await eventually(async () => {
    await stranger.get(PODS);
    expect((await hub.status()).rejoin.untilMs).toBe(PAST.notAfter.getTime());
  });
  await kubelet.get('/version');
  for (const one of [kubelet, app]) {
    const reply = await one.get(PODS);
    expect([reply.names, isReplayed(reply)]).toEqual([['a'], true]);
  }
  expect(await hub.status()).toMatchObject({
    servers: [{ state: 'down', cause: 'certificate', advice: expect.stringContaining('holdfast rejoin') }],
  });
  await writeFile(kubeconfig, valid);
  await stranger.get(PODS);
  await online();
  await eventually(async () => expect(isReplayed(await kubelet.get(PODS))).toBe(false));
});
