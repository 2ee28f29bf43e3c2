import { readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { obstacles, startKubelet, verdictOf } from '../../fast/admin/operator.js';
import { base64, kubeconfig as configOf } from '../../fast/pki/scratch.js';
import { eventually } from '../../support/eventually.js';
import { node, pod } from '../../support/fake/objects.js';
import { type KeyPair, writeKubeconfig } from '../../support/pki.js';
import { KUBELET_USER_AGENT } from '../../support/rig.js';
import { useRig } from '../../support/use-rig.js';

const V1 = 'client.authentication.k8s.io/v1';
const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
const headers = { 'user-agent': KUBELET_USER_AGENT };

test("a node comes through its plugin's new tokens, and its failures", async () => {
  let script: string;
  let token: string;
  const does = (text: string) => writeFile(`${script}.new`, text).then(() => rename(`${script}.new`, script));
  const issues = (api) => {
    token = api.auth.addToken('system:node:n1', ['system:nodes']);
    return does(`echo '${JSON.stringify({ apiVersion: V1, kind: 'ExecCredential', status: { token } })}'`);
  };
  const rig = await useRig({
    args: ['--node-name=n1', '--enable-resource-filter=false'],
    async prepare({ api, link, dir, kubeconfig }) {
      api.put(node('n1'));
      script = join(dir, 'plugin');
      await issues(api);
      const exec = { apiVersion: V1, command: 'sh', args: [script], interactiveMode: 'Never' };
      const cluster = { server: link.url, 'certificate-authority-data': base64(api.ca.cert) };
      await writeFile(kubeconfig, stringify(configOf(cluster, { exec })));
    },
  });
  const { api, hub } = rig;

  // A kubelet that runs the plugin itself would not come back.
  await startKubelet(rig.client({ token, headers }));
  expect((await rig.node.get(PODS)).object.message).toContain('holdfast kubeconfig');
  expect((await verdictOf(hub)).answer).toBe('no');

  const local = (await readFile(join(hub.rootDir, 'pki/kubelet.token'), 'utf8')).trim();
  const kubelet = rig.client({ token: local, headers });
  await startKubelet(kubelet);
  await eventually(async () => expect(await obstacles(hub)).toEqual([]));

  const revoked = token;
  await issues(api);
  api.auth.revoke(revoked);
  await eventually(async () =>
    expect((await kubelet.post('/api/v1/namespaces/default/pods', pod('a'))).status).toBe(201),
  );
  await eventually(async () => expect((await kubelet.get(PODS)).names).toEqual(['a']));
  expect(JSON.stringify(api.log.map((request) => request.headers))).toContain(token);
  expect(JSON.stringify(api.log.map((request) => request.headers))).not.toContain(local);

  await does('echo "cannot reach the identity provider" >&2; exit 1');
  await rig.reboot();
  const replayed = await kubelet.get(PODS);
  expect([replayed.names, replayed.headers['cache-status']]).toEqual([['a'], expect.stringContaining('offline')]);
  expect((await rig.asPod('a').get('/api/v1/nodes')).names).toEqual(['n1']);
  await startKubelet(kubelet);
  await eventually(async () => expect((await hub.status()).problems).toEqual([expect.stringContaining('code 1')]));
  expect(await obstacles(hub)).toEqual([]);
  expect(hub.output).toContain('cannot reach the identity provider');

  await issues(api);
  await eventually(async () => expect((await kubelet.get(PODS)).headers['cache-status']).toBeUndefined());
  expect((await hub.status()).problems).toEqual([]);
  for (const secret of [token, revoked, local]) expect(hub.output).not.toContain(secret);
});

test("a boot with no link knows the node's name, even if its token file comes after the hub", async () => {
  let tokenFile: string;
  const rig = await useRig({
    async prepare({ api, link, dir, kubeconfig }) {
      tokenFile = join(dir, 'token');
      await writeFile(tokenFile, api.auth.addToken('system:node:n1', ['system:nodes']));
      const cluster = { server: link.url, 'certificate-authority-data': base64(api.ca.cert) };
      await writeFile(kubeconfig, stringify(configOf(cluster, { tokenFile })));
    },
  });
  await writeFile(join(rig.hub.rootDir, 'user'), 'system:node:n1\n');
  await rig.link.set('silent');
  await rm(tokenFile);
  await rig.reboot();
  await writeFile(tokenFile, 'late');
  await eventually(async () => expect((await rig.hub.status()).node).toBe('n1'));
});

test("the system's CAs vouch for the server, and for no client", async () => {
  let keys: KeyPair;
  const env = { SSL_CERT_FILE: '' };
  const rig = await useRig({
    env,
    async prepare({ api, link, dir, kubeconfig }) {
      keys = await api.ca.node('n1');
      env.SSL_CERT_FILE = join(dir, 'system.pem');
      await writeFile(env.SSL_CERT_FILE, api.ca.cert);
      await writeKubeconfig(kubeconfig, { server: link.url, ...keys });
    },
  });
  expect((await rig.client(keys).get(PODS)).status).toBe(200);
  expect((await rig.node.get(PODS)).status).toBe(401);
});
