import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { kubeletKubeconfig } from '../../../src/pki/kubelet-kubeconfig.js';
import { loadServingCertificate } from '../../../src/pki/serving-certificate.js';
import { createCa } from '../../support/pki.js';
import { base64, kubeconfig, refusal, scratch } from './scratch.js';

const HUB = 'https://127.0.0.1:10268';
const ca = await createCa();
const cluster = { 'certificate-authority-data': base64(ca.cert), 'tls-server-name': 'cloud' };

async function node(user: object) {
  const disk = await scratch();
  const options = {
    kubeconfig: await disk.write('etc/kubelet.conf', kubeconfig(cluster, user)),
    rootDir: disk.path('root'),
    server: HUB,
  };
  return { ...disk, options };
}

test('points kubelet at the hub, trusts the CA that the hub will use, and keeps file references', async () => {
  const { options, path, open, log } = await node({
    'client-certificate': '../pki/current.pem',
    'client-key': '../pki/current.pem',
    tokenFile: 'token',
  });
  const printed = await kubeletKubeconfig(options);
  const { clusters, users } = parse(printed);
  expect(clusters[0].cluster).toEqual({ server: HUB, 'certificate-authority': path('root/pki/ca.crt') });
  expect(users[0].user).toEqual({
    'client-certificate': path('pki/current.pem'),
    'client-key': path('pki/current.pem'),
    tokenFile: path('root/pki/kubelet.token'),
  });
  const trusted = (await open(printed)).current.ca;
  expect((await loadServingCertificate({ rootDir: options.rootDir, names: [], log })).ca).toBe(trusted);
});

test("copies inline data, and trusts the operator's chain without leaking its key", async () => {
  const { cert, key } = await ca.node('edge-1');
  const user = { 'client-certificate-data': base64(cert), 'client-key-data': base64(key) };
  const { options, write, path } = await node(user);
  const served = await (await createCa('operator')).server();
  const printed = await kubeletKubeconfig({ ...options, certFile: await write('hub.pem', served.cert + served.key) });
  const { clusters, users } = parse(printed, { version: '1.1' });
  expect(users[0].user).toEqual({ ...user, tokenFile: path('root/pki/kubelet.token') });
  expect(clusters[0].cluster).toEqual({ server: HUB, 'certificate-authority-data': base64(ca.cert + served.cert) });
});

test('a node that has only a token keeps it, quoted for YAML 1.1', async () => {
  const { options } = await node({ token: 'no' });
  expect(parse(await kubeletKubeconfig(options), { version: '1.1' }).users[0].user).toEqual({ token: 'no' });
});

test("refuses a source that names the hub's address or trusts only its CA", async () => {
  const { options, write } = await node({ token: 'abc' });
  const byCa = await write('by-ca.conf', await kubeletKubeconfig({ ...options, server: 'https://localhost:10268' }));
  const byServer = await write('by-server.conf', kubeconfig({ ...cluster, server: HUB }, { token: 'abc' }));
  for (const source of [byCa, byServer]) {
    expect(await refusal(kubeletKubeconfig({ ...options, kubeconfig: source }))).toMatch(/already points at the hub/);
  }
});

test('refuses to name a CA that it could not store', async () => {
  const { options, write } = await node({ token: 'abc' });
  await write('root', 'a file where the directory belongs');
  expect(await refusal(kubeletKubeconfig(options))).toMatch(/cannot store a CA.*--root-dir/);
});
