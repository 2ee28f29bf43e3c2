import { createHash } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { unknownFields } from '../../../dist/kube/document/unknown-fields.js';
import { checkMachine } from '../../../dist/node/machine/machine-check.js';
import { credentialsIn } from '../../../dist/node/machine/pull-secret.js';
import { POD_SPEC } from '../../../dist/node/verdict/pod-fields.js';
import { replayBoot } from '../../../dist/node/verdict/replay-boot.js';
import { startFakeMachine } from '../../support/fake/machine.js';
import { node, pod, secret } from '../../support/fake/objects.js';
import { encode } from '../../support/grpc.mjs';
import { byHand, bytesOf } from '../disk/by-hand.js';
import { NODE, podsKey, viewKey } from '../disk/open-cache.js';

// test/node/verdict.test.ts holds these rules against a real kubelet. This file covers what its one node cannot vary.

/** A node with these pods. `findings()` gives "REASON POD: MESSAGE" for each, warnings too. */
async function nodeWith(pods, nodeFields = {}) {
  const { cache, fill } = await byHand();
  const machine = await startFakeMachine();
  onTestFinished(() => machine.close());
  const stored = (objects) => objects.map((one) => ({ ...one, metadata: { uid: one.metadata.name, ...one.metadata } }));
  fill(viewKey('nodes', { fields: 'metadata.name=n1' }), [node('n1', nodeFields)]);
  fill(viewKey('services'), []);
  fill(podsKey(), stored(pods));
  await cache.pods.settled();
  async function findings(settings = {}) {
    const kubelet = cache.replayAs(NODE.identity);
    const boot = await replayBoot(kubelet, 'n1', true);
    return [...boot.findings, ...(await checkMachine({ kubeletRootDir: machine.dir, ...settings }, boot, kubelet))]
      .filter(({ reason }) => reason !== 'NoLocalDns')
      .map(({ reason, pod = '-', message }) => `${reason} ${pod.replace('default/', '')}: ${message}`);
  }
  const reasons = async (settings?) => (await findings(settings)).map((text) => text.split(':')[0]);
  return { machine, findings, reasons };
}

describe('the allow-list', () => {
  test('names each field that it does not know, however deep', async () => {
    const spec = {
      teleport: true,
      volumes: [
        { name: 'a', quantum: {} },
        { name: 'b', projected: { sources: [{ oracle: {} }] } },
      ],
      containers: [{ name: 'main', image: 'a:1', env: [{ name: 'A', valueFrom: { vaultRef: {} } }] }],
    };
    const { findings } = await nodeWith([pod('new', { spec })]);
    const paths = [
      'containers.env.valueFrom.vaultRef',
      'teleport',
      'volumes.quantum',
      'volumes.projected.sources.oracle',
    ];
    expect(await findings()).toEqual(
      paths.map((path) => `UnknownField new: this hub does not know the field spec.${path}`),
    );
  });

  test('in protobuf, passes over a zero value but not an empty choice', () => {
    const zeroes = Buffer.from([0xc2, 0x05, 0, 0xc8, 0x05, 0]);
    const spec = Buffer.concat([encode({ 1: { 1: 'a', 2: { 99: {} } }, 2: { 1: 'main', 77: 'x' }, 90: true }), zeroes]);
    expect(unknownFields(POD_SPEC, 'protobuf', spec, 'spec')).toEqual([
      'spec.volumes.(protobuf field 99)',
      'spec.containers.(protobuf field 77)',
      'spec.(protobuf field 90)',
    ]);
  });

  test.each(['nfs', 'gitRepo', 'flexVolume', 'fc', 'awsElasticBlockStore'])('a %s volume is unknown', async (kind) => {
    const { findings } = await nodeWith([pod('web', { spec: { volumes: [{ name: 'a', [kind]: {} }] } })]);
    expect(await findings()).toEqual([`ExternalVolume web: a volume of type ${kind} is not on this node`]);
  });
});

test('a pod with a CSI volume needs the CSIDrivers and the CSINode', async () => {
  const { findings } = await nodeWith([
    pod('web', { spec: { volumes: [{ name: 'a', csi: { driver: 'a.example' } }] } }),
  ]);
  expect(await findings()).toEqual([
    'NotCached web: the CSIDriver list is not in the cache',
    'ExternalVolume web: a volume depends on CSI driver a.example',
    'NotCached web: CSINode n1 is not in the cache',
  ]);
});

describe('images', () => {
  const withVolume = (name, image, volumeMounts = [{ name: 'data' }]) =>
    pod(name, {
      spec: { volumes: [{ name: 'data', image }], containers: [{ name: 'main', image: 'a:1', volumeMounts }] },
    });

  test('those of mounted volumes count too', async () => {
    const { machine, findings } = await nodeWith([
      withVolume('absent', { reference: 'model:1', pullPolicy: 'IfNotPresent' }),
      withVolume('latest', { reference: 'model:latest', pullPolicy: 'Always' }),
      withVolume('present', { reference: 'model:2', pullPolicy: 'IfNotPresent' }),
      withVolume('unmounted', { reference: 'model:latest', pullPolicy: 'Always' }, []),
    ]);
    machine.missing.add('model:1');
    expect(await findings()).toEqual([
      'ImagePullAlways latest: volume data has pullPolicy: Always',
      'ImageMissing absent: image model:1 of volume data is not on this node',
    ]);
  });

  test("that of the chart's installer does not count, since an upgrade has yet to pull it", async () => {
    const ofDaemonSet = (name: string) =>
      pod(name, {
        metadata: {
          labels: { 'app.kubernetes.io/name': name },
          ownerReferences: [{ kind: 'DaemonSet', name, controller: true }],
        },
      });
    const { machine, reasons } = await nodeWith([ofDaemonSet('agent'), ofDaemonSet('holdfast-installer')]);
    machine.missing.add('busybox');
    expect(await reasons()).toEqual(['ImageMissing agent']);
  });

  test('the sandbox image is found in a sandbox if the runtime does not show its configuration', async () => {
    const { machine, findings, reasons } = await nodeWith([pod('web')]);
    machine.sandboxImage = { configured: '', running: 'pause:4', sinceMs: Date.now() + 1000 };
    machine.missing.add('pause:4');
    expect(await findings()).toEqual([
      'ImageMissing -: the sandbox image pause:4 is not on this node, so no pod can start',
    ]);
    // As when the runtime has been upgraded under its pods.
    machine.sandboxImage.sinceMs -= 3_600_000;
    expect(await reasons()).toEqual(['CheckFailed -']);
  });

  test('garbage collection can take what is neither pinned nor in use, unless it is off', async () => {
    const { machine, reasons } = await nodeWith([pod('web')]);
    machine.unpinned.set('busybox', true).set('pause:3', false);
    expect(await reasons()).toEqual(['ImageCollectable -']);
    machine.unpinned.set('busybox', false);
    expect(await reasons()).toEqual(['ImageCollectable -', 'ImageCollectable web']);
    await machine.configure({ imageGCHighThresholdPercent: 100, imageMaximumGCAge: '0s' });
    expect(await reasons()).toEqual([]);
    await machine.configure({ imageGCHighThresholdPercent: 100, imageMaximumGCAge: '24h' });
    expect(await reasons()).toHaveLength(2);
  });

  const policy = (name, list?) => ({
    imagePullCredentialsVerificationPolicy: name,
    preloadedImagesVerificationAllowlist: list,
  });
  const gate = (on) => ({ featureGates: { KubeletEnsureSecretPulledImages: on } });
  const SECRET_ONLY = JSON.stringify({
    credentialMapping: { 'r.example/a': { kubernetesSecrets: [{ name: 'gone' }] } },
  });
  const OTHER_NAME = JSON.stringify({ credentialMapping: { 'r.example/b': { nodePodsAccessible: true } } });
  test.each([
    ['v1.35.0', {}, SECRET_ONLY, false],
    ['v1.34.3', {}, SECRET_ONLY, true],
    ['v1.34.3', gate(true), SECRET_ONLY, false],
    ['v1.37.3', gate(false), SECRET_ONLY, true],
    ['v1.37.3', policy('NeverVerify'), SECRET_ONLY, true],
    ['v1.37.3', {}, OTHER_NAME, false],
    ['v1.37.3', {}, '', false],
    ['v1.37.3', {}, undefined, true],
    ['v1.37.3', policy('AlwaysVerify'), undefined, false],
    ['v1.37.3', policy('NeverVerifyAllowlistedImages', ['r.example/*']), undefined, true],
    ['v1.37.3', policy('NeverVerifyAllowlistedImages', ['r.example/b']), undefined, false],
  ])('kubelet %s with %j and the record %s uses the image: %s', async (kubeletVersion, config, record, uses) => {
    const web = pod('web', { spec: { containers: [{ name: 'main', image: 'r.example/a:1' }] } });
    const { machine, findings } = await nodeWith([web], { status: { nodeInfo: { kubeletVersion } } });
    await machine.configure(config);
    const file = `sha256-${createHash('sha256').update(machine.idOf('r.example/a:1')).digest('hex')}`;
    if (record !== undefined) await machine.write(`image_manager/pulled/${file}`, record);
    const no = expect.stringMatching(/^ImageCredentials web: .*imagePullCredentialsVerificationPolicy: NeverVerify$/);
    expect(await findings()).toEqual(uses ? [] : [no]);
  });

  test.each([
    ['https://index.docker.io/v1/', 'nginx', true],
    ['docker.io', 'team/app', true],
    ['docker.io', 'r.example/app', false],
    ['*.example', 'r.example/app', true],
    ['*.example', 'a.r.example/app', false],
    ['r.example', 'r.example:5000/app', false],
    ['r.example/team', 'r.example/team/app', true],
    ['r.example/team', 'r.example/other/app', false],
  ])('a login for %s is used for %s: %s', (registry, repository, used) => {
    const data = { '.dockercfg': btoa(JSON.stringify({ [registry]: { username: 'a', password: 'b' } })) };
    const item = bytesOf(secret('pull', { type: 'kubernetes.io/dockercfg', data }));
    expect(credentialsIn({ encoding: 'json', item }, repository)).toHaveLength(Number(used));
  });
});

describe("kubelet's settings", () => {
  test('a grace period for shutdown is warned of, from a drop-in too', async () => {
    const { machine, reasons } = await nodeWith([pod('web')]);
    await machine.configure({ shutdownGracePeriod: '0s' });
    expect(await reasons()).toEqual([]);
    await machine.write('conf.d/10-shutdown.conf', '\ufeffkind: KubeletConfiguration\r\nshutdownGracePeriod: 30s\r\n');
    await machine.write('conf.d/20-unused.bak', 'kind: KubeletConfiguration\nshutdownGracePeriod: 0s\n');
    const kubeletConfig = ['config.yaml', 'conf.d'].map((name) => join(machine.dir, name));
    expect(await reasons({ kubeletConfig })).toEqual(['GracefulShutdown -']);
    await machine.configure({ shutdownGracePeriodByPodPriority: [{ priority: 0, shutdownGracePeriodSeconds: 9 }] });
    expect(await reasons()).toEqual(['GracefulShutdown -']);
  });

  test('whatever cannot be read is unknown, with its path and the flag to set', async () => {
    const gpu = pod('gpu', {
      spec: { containers: [{ name: 'a', image: 'a:1', resources: { limits: { 'a.example/gpu': '1' } } }] },
    });
    const { machine, findings } = await nodeWith([gpu]);
    const failed = (pattern: string) => expect.stringMatching(new RegExp(`^CheckFailed -: .*${pattern}`));
    expect(await findings()).toEqual([]);
    const containerRuntimeEndpoint = `unix://${machine.dir}/none.sock`;
    expect(await findings({ containerRuntimeEndpoint })).toEqual([failed('none.sock.*--container-runtime-endpoint')]);
    for (const name of ['image_manager', 'device-plugins']) await rm(join(machine.dir, name), { recursive: true });
    expect(await findings()).toEqual([
      failed('image_manager.*--kubelet-root-dir'),
      failed('device-plugins.*--kubelet-root-dir'),
    ]);
    await machine.write('config.yaml', 'kind: Config\n');
    expect(await findings()).toEqual([failed('config.yaml is not a KubeletConfiguration.*--kubelet-config')]);
    await rm(join(machine.dir, 'config.yaml'));
    expect(await findings()).toEqual([failed('config.yaml.*--kubelet-config')]);
  });

  test('a static pod with no mirror pod is unknown', async () => {
    const mirror = pod('seen-n1', { metadata: { annotations: { 'kubernetes.io/config.mirror': 'x' } } });
    const { machine, reasons } = await nodeWith([mirror]);
    await machine.configure({ staticPodPath: join(machine.dir, 'manifests') });
    expect(await reasons()).toEqual([]);
    for (const name of ['seen', 'unseen', '.hidden'])
      await machine.write(`manifests/${name}`, JSON.stringify(pod(name)));
    await machine.write('manifests/README', ': not a pod: {');
    expect(await reasons()).toEqual(['CheckFailed unseen-n1']);
  });
});

test('a pod that will not start again is named, unless its replacement is here', async () => {
  const owned = (name, kind, owner, { terminating = false, ...fields } = {}) => {
    const metadata = {
      ownerReferences: kind && [{ kind, name: owner, controller: true }],
      labels: { 'pod-template-hash': owner?.split('-')[1] ?? '' },
      deletionTimestamp: terminating ? '2026-01-01T00:00:00Z' : undefined,
    };
    return pod(name, { metadata, spec: { restartPolicy: 'Always' }, ...fields });
  };
  const shutDown = { status: { phase: 'Failed', reason: 'Terminated' } };
  const { reasons } = await nodeWith([
    owned('bare', undefined, undefined, { terminating: true }),
    owned('db-0', 'StatefulSet', 'db'),
    owned('db-1', 'StatefulSet', 'db', { terminating: true }),
    owned('ended', 'DaemonSet', 'agent', shutDown),
    owned('job', 'Job', 'job', { spec: { restartPolicy: 'Never', containers: [{ imagePullPolicy: 'Always' }] } }),
    owned('job-done', 'Job', 'done', { spec: { restartPolicy: 'Never' }, status: { phase: 'Succeeded' } }),
    owned('web-ended', 'ReplicaSet', 'web-1', shutDown),
    owned('web-new', 'ReplicaSet', 'web-2'),
    owned('web-old', 'ReplicaSet', 'web-1', { terminating: true }),
  ]);
  expect(await reasons()).toEqual(['PodDeleted bare', 'PodTerminating db-1', 'PodEnded ended', 'JobInterrupted job']);
});

test('a Node with DiskPressure is unknown', async () => {
  const { reasons } = await nodeWith([], { status: { conditions: [{ type: 'DiskPressure', status: 'True' }] } });
  expect(await reasons()).toEqual(['DiskPressure -']);
});
