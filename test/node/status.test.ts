import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { HUB_ROOT_DIR, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab({ hub: { args: ['--verdict-interval=1s'] } });
const PATIENTLY = { timeoutMs: 120_000, intervalMs: 500 };

/** What `holdfast status` prints on the node once it exits with `code`. */
const statusOnceItIs = (code: number) =>
  eventually(async () => {
    const ended = await lab()
      .edge.hub.cli(['status', '--root-dir', HUB_ROOT_DIR])
      .then(
        (stdout) => ({ code: 0, stdout }),
        (error) => error,
      );
    expect(ended.code, ended.stdout).toBe(code);
    return ended.stdout;
  }, PATIENTLY);

const conditionIs = (status: string) =>
  eventually(async () => {
    const columns = 'custom-columns=NAME:.metadata.name,BOOT:.status.conditions[?(@.type=="OfflineBootReady")].status';
    expect(await lab().kubectl(['get', 'nodes', '-o', columns])).toMatch(new RegExp(`${NODE_NAME} +${status}`));
  }, PATIENTLY);

const secret = (name: string) => ({ apiVersion: 'v1', kind: 'Secret', metadata: { name }, stringData: { key: name } });
const podWithSecret = (name: string) =>
  labPod(name, ['httpd', '-f'], {
    container: { volumeMounts: [{ name: 'secret', mountPath: '/secret' }] },
    spec: { volumes: [{ name: 'secret', secret: { secretName: `of-${name}` } }] },
  });

test('when a needed Secret is gone it names that pod, which alone stays down after an offline reboot', async () => {
  const { containers } = lab();
  await lab().apply(secret('of-web'), secret('of-db'), podWithSecret('web'), podWithSecret('db'));
  for (const pod of ['web', 'db']) await containers.waitUntilRunning(pod);
  await statusOnceItIs(0);
  await conditionIs('True');

  await lab().kubectl(['delete', 'secret', 'of-db']);
  const no = await statusOnceItIs(2);
  expect(no).toMatch(/no +NotInCluster +default\/db +Secret of-db does not exist/);
  expect(no).not.toContain('default/web');
  expect(await containers.running('db')).toHaveLength(1);
  await conditionIs('False');

  await lab().dropLink();
  const kubeletLog = () => readFileSync(lab().edge.kubelet.logFile, 'utf8');
  await lab().reboot();
  const logged = kubeletLog().length;
  await containers.waitUntilRunning('web');
  await eventually(() => /secret \\?"of-db\\?" not found/.test(kubeletLog().slice(logged)), PATIENTLY);
  expect(await containers.running('db')).toEqual([]);
  expect(await statusOnceItIs(2)).toContain('default/db');
});

test('when it says yes, every pod comes back from an offline reboot', async () => {
  const { containers } = lab();
  await lab().apply(secret('of-db'));
  await lab().restoreLink();
  expect(await statusOnceItIs(0)).toContain('offline now? YES (2 pods checked)');
  await conditionIs('True');

  await lab().dropLink();
  await lab().reboot();
  for (const pod of ['web', 'db']) {
    await containers.waitUntilRunning(pod);
    expect(await containers.exec(pod, ['cat', '/secret/key'])).toBe(`of-${pod}`);
  }
  expect(await statusOnceItIs(0)).toContain('YES');
});
