import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { restartPod } from '../../../src/onsite/restart.js';
import { Site } from '../../../src/onsite/site.js';
import { pod } from '../../support/fake/objects.js';
import { fieldAt, serveGrpc } from '../../support/grpc.mjs';

const [RUNNING, EXITED] = [1, 2];
const running = (name: string) => ({ name, state: RUNNING });
const exited = (name: string, exitCode: number) => ({ name, state: EXITED, exitCode });

/** Restarts a pod on a stand-in runtime, whose kubelet replaces a container as soon as it is stopped or removed. */
async function restart(fields: object, containers: object[], { hub = {}, options = {}, name = 'web' } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-cri-'));
  const runs = containers.map((one) => ({ id: one.name, attempt: 1, ...one }));
  const deeds: string[] = [];
  const runOf = (request: Buffer) => runs.find(({ id }) => id === `${fieldAt(request, 1)}`);
  const replace = (deed: string, request: Buffer) => {
    const run = runOf(request);
    deeds.push(`${deed} ${run.id}`);
    Object.assign(run, { id: `new-${run.id}`, attempt: 2, state: RUNNING });
    return {};
  };
  const runtimeEndpoint = join(dir, 'cri.sock');
  const server = await serveGrpc(runtimeEndpoint, {
    ListPodSandbox: () => ({ 1: { 1: 'sandbox', 2: { 2: 'uid' } } }),
    ListContainers: () => ({
      1: runs.map((run) => ({ 1: run.id, 2: 'sandbox', 3: { 1: run.name, 2: run.attempt }, 6: run.state })),
    }),
    ContainerStatus: (request) => ({ 1: { 7: runOf(request).exitCode } }),
    // The grace period is the request's last byte.
    StopContainer: (request) => replace(`stop in ${request.at(-1)} s`, request),
    RemoveContainer: (request) => replace('remove', request),
  });
  onTestFinished(async () => {
    server.close();
    await rm(dir, { recursive: true });
  });
  const pods = [pod('shop/web', fields), pod('shop/db'), pod('bank/db')];
  const answers = {
    facts: () => ({ runtimeEndpoint }),
    pods: () => pods.map((one) => ({ encoding: 'json', base64: btoa(JSON.stringify(one)) })),
    use: () => deeds.push('log'),
    ...hub,
  };
  const site = new Site(async (path) => answers[path.split(/[/?]/)[2]](), {});
  await restartPod(site, name, { timeoutMs: 20_000, backOffAfterMs: 0, say() {}, ...options }).catch(({ message }) =>
    deeds.push(message),
  );
  return deeds.sort();
}

test('it stops main containers and sidecars, and leaves finished init containers and debuggers', async () => {
  const initContainers = [{ name: 'prepare' }, { name: 'sidecar', restartPolicy: 'Always' }];
  const spec = { initContainers, ephemeralContainers: [{ name: 'debugger' }], terminationGracePeriodSeconds: 7 };
  const containers = [exited('prepare', 0), ...['sidecar', 'main', 'debugger'].map(running)];
  expect(await restart({ spec }, containers)).toEqual(['log', 'stop in 7 s main', 'stop in 7 s sidecar']);
});

test('it ends the back-off of a container that kubelet does not replace', async () => {
  expect(await restart({}, [exited('main', 1)], { name: 'pod/web' })).toEqual(['log', 'remove main']);
});

test('it kills a task, which might otherwise exit with 0, and runs no finished one again', async () => {
  const spec = { restartPolicy: 'OnFailure', containers: [{ name: 'main' }, { name: 'done' }] };
  expect(await restart({ spec }, [running('main'), exited('done', 0)])).toEqual(['log', 'stop in 0 s main']);
});

test('it says so when no new container comes in time', async () => {
  const deeds = await restart({}, [exited('main', 1)], { options: { timeoutMs: 0 } });
  expect(deeds).toEqual([expect.stringContaining('kubelet has not started main again'), 'log']);
});

test.each([
  ['restartPolicy is Never', { spec: { restartPolicy: 'Never' } }, {}],
  ['has ended, and is Succeeded', { status: { phase: 'Succeeded' } }, {}],
  ['is being deleted', { metadata: { deletionTimestamp: '2030-01-01T00:00:00Z' } }, {}],
  ['no pod web in the namespace bank', {}, { options: { namespace: 'bank' } }],
  ['choose with -n from bank, shop', {}, { name: 'db' }],
  ['does not hear from kubelet', {}, { hub: { facts: () => ({ kubeletAbsent: true }) } }],
  ['the log is out of reach', {}, { hub: { use: () => Promise.reject(new Error('the log is out of reach')) } }],
])('it touches nothing, and says "%s"', async (why, fields, more) => {
  expect(await restart(fields, [running('main')], more)).toEqual([expect.stringContaining(why)]);
});
