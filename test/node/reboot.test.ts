import { rm } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { HUB_ROOT_DIR, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab();

const TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';
const READ_VOLUMES = 'echo $(cat /config/mode) $(cat /secret/password) $(cat /scratch/note)';
const NEW_ADDRESS = '10.77.0.3';
const BOOT_NEEDS = [
  ...['pods', 'services', `nodes ${NODE_NAME}`].map((what) => `list ${what}`),
  ...['configmaps app', 'configmaps kube-root-ca.crt', 'secrets app'].map((what) => `list ${what}`),
  'create serviceaccounts default',
];
const volumes = [
  { name: 'config', configMap: { name: 'app' } },
  { name: 'secret', secret: { secretName: 'app' } },
  { name: 'scratch', emptyDir: {} },
];

const inPod = (script: string) => lab().containers.exec('app', ['sh', '-c', script]);

beforeAll(async () => {
  await lab().apply(
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'app' }, data: { mode: 'edge' } },
    { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'app' }, stringData: { password: 'sesame' } },
    labPod('app', ['sleep', '86400'], {
      container: { volumeMounts: volumes.map(({ name }) => ({ name, mountPath: `/${name}` })) },
      // kubelet refuses this pod for good if it is shown a Node without its labels.
      spec: { volumes, nodeSelector: { 'kubernetes.io/hostname': NODE_NAME } },
    }),
  );
  await lab().waitUntilReady('pod/app');
  await inPod('echo kept > /scratch/note');
});

/** Returns with the link still down, and gives the checks for when it is back. */
async function survivesOfflineReboot(nodeAddress?: string) {
  const { edge, containers } = lab();
  const token = await inPod(`cat ${TOKEN}`);
  await lab().dropLink();
  await lab().reboot({ newPodAddresses: true, nodeAddress });
  const [startedMs, kubeletStarts] = [performance.now(), edge.kubelet.starts];

  const container = await containers.waitUntilRunning('app');
  console.log(`The pod ran ${Math.round(performance.now() - startedMs)} ms after kubelet was started.`);
  expect(await inPod(READ_VOLUMES)).toBe('edge sesame kept\n');
  expect(await inPod(`cat ${TOKEN}`)).toBe(token);

  // A kubelet that is given half an answer about its CSINode exits after about 27 s.
  await sleep(60_000);
  expect(edge.kubelet.starts).toBe(kubeletStarts);
  expect((await edge.hub.status()).online).toBe(false);

  return async function linkReturns() {
    await lab().restoreLink();
    await lab().waitUntilReported('app');
    expect(await containers.running('app')).toEqual([container]);
    expect(edge.kubelet.starts).toBe(kubeletStarts);
  };
}

test("a pod comes back after an offline reboot that follows the node's very first boot", async () => {
  const linkReturns = await survivesOfflineReboot();
  await linkReturns();
});

test('and after a later one, at a new address', async () => {
  await lab().reboot({ newPodAddresses: true });
  await lab().waitUntilReported('app');
  const linkReturns = await survivesOfflineReboot(NEW_ADDRESS);
  await linkReturns();
});

test('a cache that is wiped under a running kubelet fills again by itself, enough for an offline reboot', async () => {
  const { cloud, edge, containers } = lab();
  const [kubeletStarts, container] = [edge.kubelet.starts, await containers.running('app')];
  await edge.hub.stop();
  await rm(lab().onDisk(`${HUB_ROOT_DIR}/store`), { recursive: true });
  const earlier = (await cloud.auditEvents()).length;
  edge.hub.start();
  await eventually(
    async () => {
      const fetched = (await cloud.auditEvents())
        .slice(earlier)
        .filter(({ verb, objectRef, responseStatus }) => verb !== 'watch' && objectRef && responseStatus.code < 300)
        .map(({ verb, objectRef: { resource, name = '' } }) => `${verb} ${resource} ${name}`.trim());
      expect(fetched).toEqual(expect.arrayContaining(BOOT_NEEDS));
    },
    { timeoutMs: 90_000, intervalMs: 500 },
  );
  // The hub has a second in which to sync.
  await sleep(2000);
  expect([edge.kubelet.starts, await containers.running('app')]).toEqual([kubeletStarts, container]);

  await lab().dropLink();
  await lab().reboot();
  await containers.waitUntilRunning('app');
  expect(await inPod(READ_VOLUMES)).toBe('edge sesame kept\n');
});
