import { createHash, createPrivateKey, createPublicKey, X509Certificate } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { CredentialFiles, caKeyIds, keyIdOf } from '../../../src/pki/credential-files.js';
import { createCa } from '../../support/pki.js';
import { base64, kubeconfig, refusal, SERVER, scratch } from './scratch.js';

const ca = await createCa();
const otherCa = await createCa('other');
const notAfter = new Date('2040-02-03T04:05:06Z');
const node = await ca.node('edge-1', { notAfter });
const stranger = await ca.client({ commonName: 'admin' });
const TOKEN = 'abcdef.s3cr3ts3cr3t0123';

const cluster = { 'certificate-authority-data': base64(ca.cert) };
const user = { 'client-certificate-data': base64(node.cert), 'client-key-data': base64(node.key) };
const plain = kubeconfig(cluster, user);
const yaml = stringify(plain);
const withCluster = (fields: object) => kubeconfig({ ...cluster, ...fields }, user);
const withUser = (fields: object) => kubeconfig(cluster, { ...user, ...fields });
const windows = (text: string) => `\uFEFF${text.replaceAll('\n', '\r\n')}`;
const spkiHash = (key: string) =>
  createHash('sha256')
    .update(createPublicKey(key).export({ type: 'spki', format: 'der' }))
    .digest('hex');

const expected = {
  server: SERVER,
  ca: ca.cert,
  certificate: {
    ...node,
    subject: 'O=system:nodes\nCN=system:node:edge-1',
    keyId: spkiHash(node.key),
    expiresAtMs: notAfter.getTime(),
    nodeName: 'edge-1',
  },
};
const decoyContext = { name: 'decoy', context: { cluster: 'decoy', user: 'decoy' } };
const sec1Key = createPrivateKey(node.key).export({ type: 'sec1', format: 'pem' }).toString();

describe('a kubeconfig as people have it gives the same credential', () => {
  test.for<[string, string | object]>([
    ['YAML', yaml],
    ['JSON indented with tabs', JSON.stringify(plain, null, '\t')],
    ['YAML with a BOM and CRLF', windows(yaml)],
    ['JSON with a BOM and CRLF', windows(JSON.stringify(plain, null, 2))],
    ['document markers', `---\n${yaml}---\n`],
    ['a repeated key', `current-context: old\n${yaml}`],
    ['a merge key', `base: &base\n  server: ${SERVER}\n${yaml.replace(`server: ${SERVER}`, '<<: *base')}`],
    ['wrapped base64', withUser({ 'client-key-data': base64(node.key).replace(/.{76}/g, '$&\n') })],
    ['a key in SEC 1 form', withUser({ 'client-key-data': base64(sec1Key) })],
    ['one inline PEM for both', withUser({ 'client-certificate-data': base64(node.key + node.cert) })],
    ['unused fields left empty', withUser({ exec: null, as: '', 'as-groups': [], 'as-user-extra': {}, token: '' })],
    ['verification switched on in words', withCluster({ 'insecure-skip-tls-verify': false })],
    [
      'other contexts, with credentials that are not supported',
      {
        ...plain,
        clusters: [{ name: 'decoy', cluster: { server: 'http://127.0.0.1:1' } }, ...plain.clusters],
        users: [{ name: 'decoy', user: { exec: { command: 'aws' } } }, ...plain.users],
        contexts: [decoyContext, ...plain.contexts],
      },
    ],
  ])('%s', async ([, content]) => {
    const { open, log } = await scratch();
    const files = await open(content);
    expect(files.current).toEqual(expected);
    expect([files.problem, log.warn.mock.calls]).toEqual([undefined, []]);
  });

  test('paths relative to the file, naming PEMs with comments, a BOM and CRLF', async () => {
    const { write, open } = await scratch();
    await write('etc/pki/ca.crt', windows(`# the cluster\n${ca.cert}`));
    await write('var/current.pem', windows(node.cert + node.key));
    const paths = { 'client-certificate': '../var/current.pem', 'client-key': '../var/current.pem' };
    const files = await open(kubeconfig({ 'certificate-authority': 'pki/ca.crt' }, paths), 'etc/kubelet.conf');
    expect(files.current).toEqual(expected);
  });
});

test('what a release accepted and kubectl refuses still works, with one warning that says what to correct', async () => {
  const { open, write, log } = await scratch();
  const loose = (fields = {}) => ({
    ...kubeconfig(
      { ...cluster, server: '127.0.0.1:6443', 'proxy-url': {}, ...fields },
      { 'client-certificate-data': base64(node.key + node.cert), 'as-groups': '', username: [] },
    ),
    'current-context': '',
  });
  const files = await open(loose());
  expect([files.current, files.problem]).toEqual([expected, undefined]);
  await write('kubelet.conf', loose({ 'tls-server-name': 'kubernetes' }));
  await files.refresh();
  expect(files.current.tlsServerName).toBe('kubernetes');
  expect(log.warn.mock.calls.map(([{ corrections }]) => corrections)).toEqual([
    expect.stringMatching(/^set current-context.*proxy-url.*username.*as-groups.*https:.*set client-key/),
  ]);
});

test.for([
  ['localhost:6443/', 'https://localhost:6443'],
  ['https://localhost:6443/', 'https://localhost:6443'],
  ['https://localhost/k8s/clusters/c-1/', 'https://localhost/k8s/clusters/c-1'],
  ['https://[::1]:6443', 'https://[::1]:6443'],
])('the server %s is %s', async ([server, url]) => {
  const files = await (await scratch()).open(withCluster({ server, 'tls-server-name': 'kubernetes' }));
  expect(files.current).toMatchObject({ server: url, tlsServerName: 'kubernetes' });
});

test.for(['http://me:secret@localhost:3128', 'https://localhost', 'socks5://[::1]:1080'])(
  'the proxy %s',
  async (url) => {
    const files = await (await scratch()).open(withCluster({ 'proxy-url': url }));
    expect(files.current.proxyUrl).toBe(url);
  },
);

test('a chain and a CA bundle are kept whole, and the leaf says who the node is', async () => {
  const files = await (await scratch()).open(
    kubeconfig(
      { 'certificate-authority-data': base64(otherCa.cert + ca.cert) },
      { ...user, 'client-certificate-data': base64(node.cert + ca.cert) },
    ),
  );
  expect(files.current.certificate).toEqual({ ...expected.certificate, cert: node.cert + ca.cert });
  expect(caKeyIds(files.current.ca + ca.cert)).toEqual([spkiHash(otherCa.key), spkiHash(ca.key)]);
  expect(keyIdOf(new X509Certificate(node.cert))).toBe(spkiHash(node.key));
});

test('an expired certificate loads, and one that is not a node has no node name', async () => {
  const old = await ca.client({ commonName: 'admin', notBefore: new Date(0), notAfter: new Date(5000) });
  const files = await (await scratch()).open(
    kubeconfig(cluster, { 'client-certificate-data': base64(old.cert), 'client-key-data': base64(old.key) }),
  );
  expect(files.current.certificate).toMatchObject({ expiresAtMs: 5000, nodeName: undefined });
  expect(files.problem).toBeUndefined();
});

test('a token stands in for a certificate, and a tokenFile wins over it', async () => {
  const { open, write } = await scratch();
  expect((await open(kubeconfig(cluster, { token: TOKEN }))).current).toEqual({
    server: SERVER,
    ca: ca.cert,
    token: TOKEN,
  });
  await write('token', windows('from-file\n'));
  expect((await open(kubeconfig(cluster, { token: TOKEN, tokenFile: 'token' }))).current.token).toBe('from-file');
});

describe('a bad kubeconfig gets one line with the cause, the cure and no secret', () => {
  const keyText = node.key.split('\n')[2] ?? '';
  test.for<[string, string | object, RegExp]>([
    ['empty', '', /lists no clusters/],
    ['a key file', node.key, /lists no clusters/],
    ['broken YAML', `clusters: []\ntoken: ${TOKEN}: x\n`, /not valid YAML or JSON at line 2/],
    ['cut JSON', JSON.stringify(withUser({ token: TOKEN })).slice(0, -40), /not valid YAML or JSON/],
    ['an unknown alias', `${yaml}token: *${TOKEN}\n`, /alias/],
    ['UTF-16', Buffer.from(`\uFEFF${yaml}`, 'utf16le'), /save it as UTF-8/],
    ['users that are no list', { ...plain, users: plain.users[0] }, /users is not a list/],
    ['an unknown context', { ...plain, 'current-context': 'gone\nx' }, /no context named "gone x"/],
    ['an unknown user', { ...plain, users: null }, /no user named "kubelet"/],
    ['twin clusters', { ...plain, clusters: [...plain.clusters, ...plain.clusters] }, /more than one cluster/],
    [
      'no choice of context',
      { ...plain, 'current-context': null, contexts: [decoyContext, ...plain.contexts] },
      /use-context/,
    ],
    ['no server', withCluster({ server: '' }), /has no server/],
    ['a bad server', withCluster({ server: 'https://localhost:port' }), /not a URL/],
    ['plain HTTP', withCluster({ server: 'http://127.0.0.1:8080' }), /uses http:/],
    ['a password in the URL', withCluster({ server: `https://me:${TOKEN}@localhost` }), /basic authentication/],
    ['a missing CA file', kubeconfig({ 'certificate-authority': 'ca.crt' }, user), /ca\.crt cannot be read/],
    ['a key for a CA', withCluster({ 'certificate-authority-data': base64(node.key) }), /holds no PEM certificate/],
    ['two CAs', withCluster({ 'certificate-authority': 'ca.crt' }), /both certificate-authority and/],
    ['no verification', withCluster({ 'insecure-skip-tls-verify': true }), /insecure-skip-tls-verify/],
    ['no verification, in YAML 1.1', withCluster({ 'insecure-skip-tls-verify': 'yes' }), /insecure-skip-tls-verify/],
    ['an FTP proxy', withCluster({ 'proxy-url': `ftp://me:${TOKEN}@localhost` }), /proxy-url is not an http/],
    ['exec', withUser({ exec: { command: 'aws' } }), /exec has no apiVersion/],
    ['auth-provider', withUser({ 'auth-provider': { name: 'oidc' } }), /auth-provider is not supported/],
    ['a username beside a token', withUser({ username: 'me', token: TOKEN }), /both a token and a username/],
    ['groups to impersonate, and no user', withUser({ 'as-groups': ['admins'] }), /without as/],
    ['no credential', kubeconfig(cluster, {}), /has no credential/],
    ['a token that YAML reads as a number', withUser({ token: 123456 }), /token is not a string/],
    ['a broken token', withUser({ token: `${TOKEN}\nmore` }), /token has a space/],
    ['a key of another certificate', withUser({ 'client-certificate-data': base64(stranger.cert) }), /does not match/],
    ['no key', withUser({ 'client-key-data': null }), /no whole, unencrypted PEM private key/],
    [
      'a cut key',
      withUser({ 'client-key-data': base64(node.key.slice(0, -40)) }),
      /no whole, unencrypted PEM private key/,
    ],
    ['PEM without base64', withUser({ 'client-key-data': node.key }), /encode it with base64/],
    [
      'a key where its path belongs',
      withUser({ 'client-key-data': null, 'client-key': base64(node.key) }),
      /use client-key-data/,
    ],
  ])('%s', async ([, content, cause]) => {
    const { open, path } = await scratch();
    const message = await refusal(open(content));
    expect(message).toMatch(cause);
    expect(message).toContain(path('kubelet.conf'));
    for (const secret of [TOKEN, keyText, base64(node.key).slice(100, 130)]) expect(message).not.toContain(secret);
  });

  test('missing, or a directory', async () => {
    const { path, log } = await scratch();
    expect(await refusal(CredentialFiles.open(path('none'), log))).toMatch(/none: cannot be read \(no such file\)/);
    expect(await refusal(CredentialFiles.open(path('.'), log))).toMatch(/not a regular file/);
  });
});
