import { createPrivateKey } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { createServer as createHttpsServer, request } from 'node:https';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { runHoldfast, startHub } from '../../support/hub.js';
import { startLink } from '../../support/link.js';
import { startCluster } from '../../support/real/cluster.js';
import { writeKeyPair } from '../../support/real/control-plane.js';
import {
  base64,
  compare,
  type Expected,
  REVIEW,
  REVIEWS,
  type Setup,
  showing,
  throughKubectl,
  trusting,
  writeSetup,
} from './harness.js';
import { mint, rsa, type Shape } from './mint.js';
import { SERVER_CASES } from './server-cases.js';

const TOKEN = 'token-of-the-node';
const NODE = 'system:node:edge-1';
const dir = await mkdtemp(join(tmpdir(), 'holdfast-reach-'));
await writeFile(join(dir, 'tokens.csv'), `${TOKEN},${NODE},1,system:nodes\n`);
for (const { sni, served } of SERVER_CASES) await writeKeyPair(dir, sni, served);
const cluster = await startCluster({
  args: [
    `--token-auth-file=${dir}/tokens.csv`,
    // Or a credential that is never sent would still get an answer.
    '--anonymous-auth=false',
    ...SERVER_CASES.map(({ sni }) => `--tls-sni-cert-key=${dir}/${sni}.crt,${dir}/${sni}.key:${sni}`),
  ],
});

// The API server behind a gateway that serves it under a path, and behind a relay on IPv6.
const gateway = createHttpsServer(await cluster.issueServing(['127.0.0.1']), (asked, reply) => {
  const path = asked.url.replace(/^\/k8s\/c-1\//, '/');
  const isBasic = asked.headers.authorization === `Basic ${base64('me:se:cret')}`;
  const headers = { ...asked.headers, ...(isBasic && { authorization: `Bearer ${TOKEN}` }) };
  if (path === asked.url) return void reply.writeHead(404).end();
  const forwarded = request(cluster.url + path, { method: asked.method, headers, ca: cluster.ca, agent: false });
  asked.pipe(forwarded).on('response', (answer) => answer.pipe(reply.writeHead(answer.statusCode, answer.headers)));
  forwarded.on('error', () => reply.destroy());
});
const relay = createServer((near) => {
  const far = connect(cluster.port, '127.0.0.1').on('error', () => near.destroy());
  near
    .on('error', () => far.destroy())
    .pipe(far)
    .pipe(near);
});
await Promise.all([once(gateway.listen(0, '127.0.0.1'), 'listening'), once(relay.listen(0, '::1'), 'listening')]);
const PREFIXED = `https://127.0.0.1:${gateway.address().port}/k8s/c-1`;

afterAll(async () => {
  gateway.close();
  relay.close();
  await cluster.stop();
  await rm(dir, { recursive: true });
});

const issue = (shape: Shape = {}) =>
  mint({ subject: `O=system:nodes, CN=${NODE}`, signer: cluster.access.authority, ...shape });
const node = await issue();
const expired = await issue({ days: [-9, -2] });
const byToken = { token: TOKEN };
type Case = [string, Setup, Expected];
const run = ([title, setup, expected]: Case) => compare(cluster, title, setup, expected);

describe("the server's certificate", () => {
  test.for(SERVER_CASES.map((one) => [one.title, one]))('%s', ([title, { name, ca, expected }]) =>
    run([title, { cluster: { 'tls-server-name': name, ...trusting(ca) }, user: byToken }, expected]),
  );
});

describe('the cluster', () => {
  const having = (fields: object, more = {}): Setup => ({ cluster: fields, user: byToken, ...more });
  const noCa = { 'certificate-authority-data': undefined };
  const contexts = ['x', 'y'].map((name) => ({ name, context: { cluster: 'c', user: 'u' } }));
  const caFile = { files: { 'pki/ca.crt': cluster.ca } };
  test.for<Case>([
    ['an IPv6 address', having({ server: `https://[::1]:${relay.address().port}` }), 'accepted'],
    ['a host name', having({ server: `https://localhost:${cluster.port}/` }), 'accepted'],
    ['an IPv6 address as tls-server-name', having({ 'tls-server-name': '[0:0::1]' }), 'accepted'],
    ['an address that the certificate lacks', having({ 'tls-server-name': '::2' }), /does not match/],
    ['a tls-server-name with a leading dot', having({ 'tls-server-name': '.default.svc' }), /does not match/],
    ['a path prefix', having({ server: `${PREFIXED}/` }), 'accepted'],
    ['a server with no scheme', having({ server: `127.0.0.1:${cluster.port}` }), { hubOnlyWarns: /with https:/ }],
    ['a CA by a relative path', having({ ...noCa, 'certificate-authority': 'pki/ca.crt' }, caFile), 'accepted'],
    ['a CA both by path and inline', having({ 'certificate-authority': 'pki/ca.crt' }, caFile), /remove one/],
    ['a CA file that is missing', having({ ...noCa, 'certificate-authority': 'ca.crt' }), /cannot be read/],
    [
      "no CA, and the system's trust the server",
      having(noCa, { env: { SSL_CERT_FILE: `${cluster.access.dir}/ca.crt` } }),
      'accepted',
    ],
    ["no CA, and the system's do not", having(noCa), /did not sign/],
    [
      'one context and no current-context',
      having({}, { root: { 'current-context': '' } }),
      { hubOnlyWarns: /set current-context/ },
    ],
    ['two contexts and no current-context', having({}, { root: { 'current-context': '', contexts } }), /use-context/],
    [
      'insecure-skip-tls-verify',
      having({ ...noCa, 'insecure-skip-tls-verify': true }),
      { onlyHubRefuses: /remove it and set certificate-authority/ },
    ],
    [
      'a password in the server URL',
      { cluster: { server: PREFIXED.replace('//', '//me:se%3Acret@') }, user: showing(node) },
      { onlyHubRefuses: /give the user a username/ },
    ],
  ])('%s', run);
});

describe('the user', async () => {
  const relabelled = ({ cert, key }, label: string, type = 'pkcs8') => {
    const pem = createPrivateKey(key).export({ type, format: 'pem' });
    return { user: showing({ cert, key: pem.replace(/(BEGIN|END) [A-Z ]+/g, `$1 ${label}`) }) };
  };
  const small = await issue({ algorithm: rsa(1024) });
  const middle = await issue({ subject: 'CN=middle', isCa: true });
  const below = await issue({ signer: middle });
  const encrypted = createPrivateKey(node.key).export({
    type: 'pkcs8',
    format: 'pem',
    cipher: 'aes-128-cbc',
    passphrase: 'x',
  });
  const curve = '-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n';
  const oneFile = { files: { 'node.pem': node.key + node.cert } };
  const admin = showing(cluster.admin);
  test.for<Case>([
    [
      'an ED25519 PRIVATE KEY',
      relabelled(await issue({ algorithm: { name: 'Ed25519' } }), 'ED25519 PRIVATE KEY'),
      'accepted',
    ],
    ['PKCS #8 labelled as an EC key', relabelled(node, 'EC PRIVATE KEY'), 'accepted'],
    ['SEC 1 labelled as PKCS #8', relabelled(node, 'PRIVATE KEY', 'sec1'), 'accepted'],
    ['an RSA key of 1024 bits in PKCS #1', relabelled(small, 'RSA PRIVATE KEY', 'pkcs1'), 'accepted'],
    ['a key after its EC PARAMETERS', { user: showing({ ...node, key: curve + node.key }) }, 'accepted'],
    ['an encrypted key', { user: showing({ ...node, key: encrypted }) }, /unencrypted/],
    ["another certificate's key", { user: showing({ ...node, key: small.key }) }, /does not match/],
    [
      'a certificate with its intermediate',
      { user: showing({ ...below, cert: below.cert + middle.cert }) },
      'accepted',
    ],
    ['an expired certificate', { user: showing(expired) }, /401/],
    // Some releases of OpenSSL will not send it, and the server refuses it from the others.
    ['a certificate signed with SHA-1', { user: showing(await issue({ hash: 'SHA-1' })) }, /too weak|401/],
    [
      'one file for both',
      { user: { 'client-certificate': 'node.pem', 'client-key': 'node.pem' }, ...oneFile },
      'accepted',
    ],
    [
      'one file for both, and no client-key',
      { user: { 'client-certificate': 'node.pem' }, ...oneFile },
      { hubOnlyWarns: /set client-key/ },
    ],
    ['a certificate and no key at all', { user: { 'client-certificate-data': base64(node.cert) } }, /private key/],
    [
      'an empty field of the wrong type',
      { user: { ...byToken, 'as-groups': '' } },
      { hubOnlyWarns: /empty as-groups/ },
    ],
    ['a wrong token', { user: { token: 'wrong' } }, /401/],
    [
      'a tokenFile beside a wrong token',
      { user: { token: 'wrong', tokenFile: 't' }, files: { t: `${TOKEN}\n` } },
      'accepted',
    ],
    ['a missing tokenFile beside a token', { user: { ...byToken, tokenFile: 't' } }, 'accepted'],
    ['a missing tokenFile', { user: { tokenFile: 't' } }, /cannot be read/],
    ['a certificate beside a token', { user: { ...admin, ...byToken } }, 'accepted'],
    ['an expired certificate beside a token', { user: { ...showing(expired), ...byToken } }, 'accepted'],
    [
      'a username and password',
      { cluster: { server: PREFIXED }, user: { username: 'me', password: 'se:cret' } },
      'accepted',
    ],
    ['a username beside a token', { user: { ...byToken, username: 'me', password: 'x' } }, /remove one/],
    ['no credential', { user: {} }, /no credential/],
    [
      'impersonation',
      {
        user: {
          ...admin,
          as: NODE,
          'as-uid': '7',
          'as-groups': ['a', 'b,c'],
          'as-user-extra': { 'x.io/y': ['1', '2'] },
        },
      },
      'accepted',
    ],
    ['impersonation of groups alone', { user: { ...admin, 'as-groups': ['a'] } }, /without as/],
    [
      'an auth-provider',
      {
        user: {
          'auth-provider': {
            name: 'oidc',
            config: {
              'idp-issuer-url': cluster.url,
              'client-id': 'x',
              'id-token': `e30.${base64('{"exp":99999999999}').replace(/=/g, '')}.x`,
            },
          },
          ...admin,
        },
      },
      { onlyHubRefuses: /exec plugin/ },
    ],
  ])('%s', run);
});

const V1 = 'client.authentication.k8s.io/v1';
const printing = (status?: object, apiVersion = V1) =>
  `echo '${JSON.stringify({ apiVersion, kind: 'ExecCredential', status }).replaceAll('\\', '\\\\')}'`;
const plugin = (script: string, exec = {}, user = {}): Setup => ({
  user: { exec: { apiVersion: V1, command: './bin/plugin', interactiveMode: 'Never', ...exec }, ...user },
  files: { 'bin/plugin': `#!/bin/sh\n${script}\n` },
});

describe('an exec plugin', () => {
  const good = printing(byToken);
  const beta = { apiVersion: `${V1}beta1`, interactiveMode: undefined };
  test.for<Case>([
    ['a token in v1', plugin(good), 'accepted'],
    ['a token in v1beta1, with no interactiveMode', plugin(printing(byToken, beta.apiVersion), beta), 'accepted'],
    ['a certificate', plugin(printing({ clientCertificateData: node.cert, clientKeyData: node.key })), 'accepted'],
    ['a certificate with no key', plugin(printing({ clientCertificateData: node.cert })), /private key/],
    [
      'a token that seems to have expired',
      plugin(printing({ ...byToken, expirationTimestamp: '2001-01-01T00:00:00Z' })),
      'accepted',
    ],
    ['an expiry that is no time', plugin(printing({ ...byToken, expirationTimestamp: 'May 2040' })), /RFC 3339/],
    [
      'an answer in YAML',
      plugin(`printf 'apiVersion: ${V1}\\nkind: ExecCredential\\nstatus:\\n  token: ${TOKEN}\\n'`),
      'accepted',
    ],
    ['an answer in another version', plugin(good, beta), /did not answer in/],
    ['an answer with no status', plugin(printing()), /with a status/],
    ['an answer with no credential', plugin(printing({})), /neither/],
    ['a greeting before the answer', plugin(`echo hello; ${good}`), /did not print/],
    ['an answer, and then a failure', plugin(`${good}; exit 3`), /exited with code 3/],
    [
      'a command on the PATH, with args and env',
      plugin('', { command: 'sh', args: ['-c', 'eval "$SAY"'], env: [{ name: 'SAY', value: good }] }),
      'accepted',
    ],
    [
      'a command that is missing',
      plugin('', { command: 'holdfast-no-such', installHint: 'Get it\nfrom ops.' }),
      /no such file.*Get it from ops/,
    ],
    ['v1alpha1', plugin(good, { apiVersion: `${V1}alpha1` }), /apiVersion/],
    ['v1 with no interactiveMode', plugin(good, { interactiveMode: undefined }), /interactiveMode/],
    ['a plugin that needs a terminal', plugin(good, { interactiveMode: 'Always' }), /no terminal/],
    ['a failing plugin beside a certificate', plugin('exit 1', {}, showing(node)), 'accepted'],
  ])('%s', run);

  test.for([true, false])('it is told what kubectl tells it; provideClusterInfo: %s', async (provideClusterInfo) => {
    const extensions = [{ name: 'client.authentication.k8s.io/exec', extension: { audience: ['a'] } }];
    const setup = plugin(`echo "$KUBERNETES_EXEC_INFO" >"$0.$PPID"; echo "$0.$PPID" >>"$0.runs"; ${good}`, {
      provideClusterInfo,
    });
    const cluster = { 'tls-server-name': 'localhost', 'disable-compression': true, extensions };
    const bin = join(dirname(await run(['', { ...setup, cluster }, 'accepted'])), 'bin');
    const runs = (await readFile(join(bin, 'plugin.runs'), 'utf8')).trim().split('\n');
    const [one, other, ...more] = await Promise.all(runs.map(async (file) => JSON.parse(await readFile(file, 'utf8'))));
    expect([one, more]).toEqual([other, []]);
    expect('cluster' in one.spec).toBe(provideClusterInfo);
  });
});

describe('through a whole hub', () => {
  async function hubFor(kubeconfig: string, args: string[] = []) {
    const hub = await startHub({
      kubeconfig,
      args: ['--min-probe-timeout=20s', '--max-reconnect-interval=500ms', ...args],
    });
    onTestFinished(() => hub.close());
    return hub;
  }

  test('kubectl stands in for the kubelet of a node with an exec plugin, which hangs at a boot with no link', async () => {
    const link = await startLink(cluster.port);
    onTestFinished(() => link.close());
    const script = `[ ! -e "$0.hangs" ] || exec sleep 60; ${printing(byToken)}`;
    const source = await writeSetup(cluster, { ...plugin(script), cluster: { server: link.url } });
    const hub = await hubFor(source);
    const flags = ['--kubeconfig', source, '--root-dir', hub.rootDir, '--proxy-secure-port', `${hub.port}`];
    const kubeconfig = join(dirname(source), 'kubelet.conf');
    await writeFile(kubeconfig, (await runHoldfast(['kubeconfig', ...flags])).stdout);
    expect(await throughKubectl(cluster, kubeconfig)).toEqual(await throughKubectl(cluster, source));
    await eventually(async () => (await hub.status()).node === 'edge-1');

    const spec = { nodeName: 'edge-1', containers: [{ name: 'app', image: 'app' }] };
    await cluster.request('POST', '/api/v1/namespaces/default/pods', { metadata: { name: 'app' }, spec });
    const pods = async () => {
      const list = await cluster.kubectl(['get', '--raw', '/api/v1/pods?fieldSelector=spec.nodeName%3Dedge-1'], {
        kubeconfig,
      });
      return JSON.parse(list).items.map(({ metadata }) => metadata.name);
    };
    expect(await pods()).toEqual(['app']);
    await hub.stop();
    await writeFile(join(dirname(source), 'bin/plugin.hangs'), '');
    await link.set('silent');
    await hub.start();
    expect(await pods()).toEqual(['app']);
    expect((await hub.status()).node).toBe('edge-1');
    await hub.stop();
  });

  test("a kubeconfig's first certificate has expired, and kubelet has rotated its own", async () => {
    const source = await writeSetup(cluster, { user: showing(expired) });
    const hub = await hubFor(source, ['--kubelet-cert-dir', dirname(source)]);
    const kubelet = new Client({ url: hub.url, ca: hub.ca, cert: node.cert, key: node.key });
    onTestFinished(() => kubelet.close());
    expect((await kubelet.post(REVIEWS, REVIEW)).object.message).toMatch(/the node's certificate expired/);
    await writeFile(join(dirname(source), 'kubelet-client-current.pem'), node.cert + node.key);
    await eventually(async () => expect((await kubelet.post(REVIEWS, REVIEW)).status).toBe(201));
    expect((await hub.status()).certificates[0].expiresAtMs).toBeGreaterThan(Date.now());
  });
});
