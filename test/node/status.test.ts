import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { eventually } from '../support/eventually.js';
import { HUB_ROOT_DIR, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { issueCertificate } from '../support/real/authority.js';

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
  const drilled = await lab().edge.hub.cli(['drill', '--for=5s', '--root-dir', HUB_ROOT_DIR]);
  expect(drilled).toMatch(/Why: +a drill, until .*What failed: +nothing/s);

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

/** Moves the node to an exec plugin, and gives the plugin's script. */
async function useExecPlugin(): Promise<string> {
  const { dir, authority, edge } = lab();
  const apiVersion = 'client.authentication.k8s.io/v1';
  const pair = await issueCertificate(authority, {
    commonName: `system:node:${NODE_NAME}`,
    organizations: ['system:nodes'],
  });
  const status = { clientCertificateData: pair.cert, clientKeyData: pair.key };
  const [script, kubeconfig] = [join(dir, 'plugin.sh'), join(dir, 'kubelet.conf')];
  writeFileSync(script, `cat <<'END'\n${JSON.stringify({ apiVersion, kind: 'ExecCredential', status })}\nEND\n`);
  const config = parse(readFileSync(kubeconfig, 'utf8'));
  config.users[0].user = { exec: { apiVersion, command: 'sh', args: [script], interactiveMode: 'Never' } };
  writeFileSync(kubeconfig, stringify(config));
  await edge.hub.restart();
  await edge.restartKubelet('hub');
  return script;
}

test('when it says yes, every pod comes back from an offline reboot, though an exec plugin hangs', async () => {
  const { containers } = lab();
  await lab().apply(secret('of-db'));
  await lab().restoreLink();
  const plugin = await useExecPlugin();
  expect(await statusOnceItIs(0)).toContain('offline now? YES (2 pods checked)');
  await conditionIs('True');

  await lab().dropLink();
  await lab().reboot({ whileOff: () => writeFileSync(plugin, 'sleep 600') });
  for (const pod of ['web', 'db']) {
    await containers.waitUntilRunning(pod);
    expect(await containers.exec(pod, ['cat', '/secret/key'])).toBe(`of-${pod}`);
  }
  expect(await statusOnceItIs(0)).toContain('YES');
});
