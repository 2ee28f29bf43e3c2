import { readFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { kubeProxy } from '../support/lab/add-ons.js';
import { HUB_ROOT_DIR, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab({ hub: { args: ['--event-interval=200ms', '--log-level=debug'] } });

const DAY_MS = 86_400_000;
const PATIENTLY = { timeoutMs: 120_000, intervalMs: 1000 };
const outages = (...args: string[]) => lab().edge.hub.cli(['outages', '--root-dir', HUB_ROOT_DIR, ...args]);
const latestOutage = async () => JSON.parse(await outages('-o', 'json')).outages[0];
const restartsOfTill = async () => (await latestOutage()).restarted.pods.find(({ name }) => name === 'till').restarts;
const cloudEvents = async () => (await lab().get('events', '--all-namespaces')).items;

test("the Events of an outage with a reboot and an expired certificate reach the cloud after kubelet's reports, and the Node gets a summary", async () => {
  const { cloud, edge, containers } = lab();
  await lab().apply(
    labPod('till', ['sh', '-c', 'until [ -e /crash ]; do sleep 1; done; exit 1']),
    ...(await kubeProxy()),
  );
  await lab().waitUntilReady('pod/till');
  // The hub has then learnt that kube-proxy may write Events.
  await eventually(async () => (await cloudEvents()).some((one) => one.reportingComponent === 'kube-proxy'), PATIENTLY);
  const before = new Set((await cloudEvents()).map(({ metadata }) => metadata.uid));

  await lab().dropLink();
  await eventually(async () => !(await edge.hub.status()).online, PATIENTLY);
  // The container may end before the command has.
  await containers.exec('till', ['touch', '/crash']).catch(() => {});
  await eventually(async () => expect(await restartsOfTill()).toBe(1), PATIENTLY);
  // Pulled, Created and Started.
  await eventually(async () => (await edge.hub.status()).events.pending >= 3, PATIENTLY);
  const expired = { notBefore: new Date(Date.now() - 2 * DAY_MS), notAfter: new Date(Date.now() - DAY_MS) };
  await lab().reboot({ whileOff: () => edge.replaceNodeCertificate(expired) });
  await eventually(async () => expect(await restartsOfTill()).toBe(2), PATIENTLY);
  const keptKubeProxys = /"client":"kube-proxy".*"status":202/;
  await eventually(async () => keptKubeProxys.test(await readFile(edge.hub.logFile, 'utf8')), PATIENTLY);

  await lab().restoreLink();
  await eventually(async () => (await edge.hub.status()).servers[0].cause === 'certificate', PATIENTLY);
  expect((await latestOutage()).events).toEqual({ waiting: expect.any(Number), delivered: 0, dropped: {} });

  const [audited, returnedMs] = [(await cloud.auditEvents()).length, Date.now()];
  await edge.replaceNodeCertificate();
  const summaries = async () => (await cloudEvents()).filter(({ reason }) => reason === 'OutageEnded');
  await eventually(async () => expect((await summaries())[0].message).toContain(' 0 waiting, 0 dropped'), PATIENTLY);
  expect(await summaries()).toMatchObject([{ message: expect.stringContaining('1 reboot,') }]);
  expect(await lab().kubectl(['describe', 'node', NODE_NAME])).toContain('OutageEnded');
  expect(await outages()).toMatch(/Reboots: +1\n(.|\n)*default\/till, 2 times(.|\n)*from kubelet: .* leases/);

  const events = await cloudEvents();
  // It started once online, once after its crash and once after the reboot.
  const started = events.filter(({ reason, involvedObject }) => reason === 'Started' && involvedObject.name === 'till');
  expect(started.map(({ count }) => count)).toEqual([3]);
  expect(Date.parse(started[0].lastTimestamp)).toBeLessThan(returnedMs);
  const starting = events.filter(({ reason, metadata }) => reason === 'Starting' && !before.has(metadata.uid));
  expect(starting.map((one) => one.reportingComponent).sort()).toEqual(['kube-proxy', 'kubelet']);
  for (const one of starting) expect(Date.parse(one.eventTime ?? one.firstTimestamp)).toBeLessThan(returnedMs);

  const writes = (await cloud.auditEvents()).slice(audited).filter(({ verb }) => /create|update|patch/.test(verb));
  const isDelivery = ({ objectRef, userAgent }) =>
    objectRef?.resource === 'events' && userAgent.startsWith('holdfast/');
  const earlier = writes.slice(0, writes.findIndex(isDelivery)).map(({ objectRef }) => objectRef);
  expect(earlier).toContainEqual(expect.objectContaining({ resource: 'leases', name: NODE_NAME }));
  expect(earlier).toContainEqual(expect.objectContaining({ resource: 'nodes', subresource: 'status' }));
  const senders = writes
    .filter(isDelivery)
    .map(({ objectRef, user }) => `${objectRef.apiGroup ?? 'core'} ${user.username}`);
  expect(new Set(senders)).toEqual(
    new Set([`core system:node:${NODE_NAME}`, 'events.k8s.io system:serviceaccount:kube-system:kube-proxy']),
  );
});
