import { X509Certificate } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { HUB_ROOT_DIR, NODE_PEM } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

// With the first release's drop-in kubelet renews its certificate itself, and here the hub must not get there first.
const lab = useLab({ kubeletConfig: { rotateCertificates: true }, hub: { args: ['--renew-certificate=false'] } });

const MINUTE_MS = 60_000;
const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 90_000, intervalMs: 500 });
const onEdge = (script: string) => lab().edge.run(['sh', '-ec', script]);

/** The node's certificate, as the API server's audit log names it. */
async function credentialId() {
  const { fingerprint256 } = new X509Certificate(await onEdge(`cat ${NODE_PEM}`));
  return `X509SHA256=${fingerprint256.replaceAll(':', '').toLowerCase()}`;
}

async function credentialsSeen(verb: string, resource: string): Promise<string[]> {
  return (await lab().cloud.auditEvents())
    .filter((event) => event.verb === verb && event.objectRef?.resource === resource)
    .flatMap((event) => event.user.extra['authentication.kubernetes.io/credential-id']);
}

async function startPod(name: string, metadata = {}) {
  const pod = labPod(name, ['sh', '-c', '[ -e /scratch/id ] || echo $RANDOM$RANDOM > /scratch/id; sleep 86400'], {
    metadata,
    container: { volumeMounts: [{ name: 'scratch', mountPath: '/scratch' }] },
    spec: { volumes: [{ name: 'scratch', emptyDir: {} }] },
  });
  await lab().apply(pod);
  return patiently(() => stateOf(name));
}

const stateOf = async (pod: string) => ({
  data: await lab().containers.exec(pod, ['cat', '/scratch/id']),
  containers: await lab().containers.running(pod),
});

test('kubelet renews its certificate through the hub, which takes up the new one and keeps its cache', async () => {
  const { edge } = lab();
  const before = await startPod('old');
  const hubStarts = edge.hub.starts;

  // Nearly all of this one's life is over, so kubelet renews it as soon as it has read it.
  const now = Date.now();
  await edge.kubelet.stop();
  await edge.replaceNodeCertificate({
    notBefore: new Date(now - 600 * MINUTE_MS),
    notAfter: new Date(now + 10 * MINUTE_MS),
  });
  const expiring = await credentialId();
  edge.kubelet.start();
  await patiently(async () => (await credentialId()) !== expiring);
  const renewed = await credentialId();
  expect(await credentialsSeen('create', 'certificatesigningrequests')).toHaveLength(1);

  await patiently(async () => expect(await credentialsSeen('update', 'leases')).toContain(renewed));
  await startPod('new');
  expect((await credentialsSeen('create', 'serviceaccounts')).at(-1)).toBe(renewed);
  expect(await stateOf('old')).toEqual(before);
  expect(edge.hub.starts).toBe(hubStarts);

  await lab().waitUntilReady('pod/new');
  await lab().dropLink();
  await lab().reboot();
  expect((await patiently(() => stateOf('old'))).data).toBe(before.data);
  await lab().containers.waitUntilRunning('new');
  await lab().restoreLink();
});

test("a pod that started while the hub's disk was full outlives a restart of kubelet offline", async () => {
  const { edge } = lab();
  await edge.hub.stop();
  await onEdge(`cp -a ${HUB_ROOT_DIR} /run/copy
    mount -t tmpfs -o size=16m none ${HUB_ROOT_DIR}
    cp -a /run/copy/. ${HUB_ROOT_DIR}`);
  edge.hub.start();
  await patiently(async () => expect(await edge.hub.status()).toMatchObject({ online: true, degraded: false }));
  const old = await stateOf('old');

  await expect(onEdge(`cat /dev/zero > ${HUB_ROOT_DIR}/filler`)).rejects.toThrow('No space left');
  // Too large for what is left of the last page of LevelDB's log.
  const late = await startPod('late', { annotations: { padding: 'x'.repeat(16_384) } });
  expect((await edge.hub.status()).degraded).toBe(true);

  // The worst case: the next hub finds a healthy store, whose pod list lacks this pod.
  await lab().dropLink();
  await edge.kubelet.stop();
  await edge.hub.stop('SIGKILL');
  await onEdge(`rm ${HUB_ROOT_DIR}/filler`);
  edge.hub.start();
  const logged = edge.kubelet.log().length;
  await edge.restartKubelet('hub');
  await patiently(() => edge.kubelet.log().includes('Adding apiserver pod source', logged));
  await patiently(() => edge.kubelet.log().includes('Starting kubelet main sync loop', logged));
  // Given a list without it, kubelet kills a pod within about 4 s.
  await sleep(10_000);
  expect([await stateOf('old'), await stateOf('late')]).toEqual([old, late]);
  expect(edge.kubelet.log().slice(logged)).toMatch(/failed to list \*v1\.Pod: holdfast cannot reach/);

  await lab().restoreLink();
  await patiently(() => /SyncLoop ADD.*default\/late/.test(edge.kubelet.log().slice(logged)));
  expect(await edge.hub.status()).toMatchObject({ online: true, degraded: false });
  expect([await stateOf('old'), await stateOf('late')]).toEqual([old, late]);
});
