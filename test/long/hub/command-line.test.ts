import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { configMaps, from, sharedRig, versionOf } from '../../fast/hub/harness.js';
import { eventually } from '../../support/eventually.js';
import { configMap } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { useRig } from '../../support/use-rig.js';

test('--version and --help', async () => {
  const { version } = JSON.parse(await readFile(new URL('../../../package.json', import.meta.url), 'utf8'));
  expect(await runHoldfast(['--version'])).toEqual({ code: 0, stdout: `${version}\n`, stderr: '' });
  expect(await runHoldfast(['--help'])).toMatchObject({ code: 0, stdout: expect.stringMatching(/serve.*kubeconfig/s) });
  const { code, stdout } = await runHoldfast(['serve', '--help']);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/--proxy-secure-port.*10268.*HOLDFAST_PROXY_SECURE_PORT/s)]);
});

describe('bad input gets one line with its cause and cure, and a failing exit', () => {
  const rig = sharedRig();
  const kubeconfig = async (name, { cluster = {}, user = { token: 'abc' } }) => {
    const usual = { server: rig.link.url, 'certificate-authority-data': btoa(rig.api.ca.cert) };
    const config = {
      clusters: [{ name: 'c', cluster: { ...usual, ...cluster } }],
      users: [{ name: 'u', user }],
      contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
      'current-context': 'x',
    };
    return file(name, JSON.stringify(config));
  };
  const file = async (name, content) => {
    await writeFile(join(rig.dir, name), content);
    return ['--kubeconfig', join(rig.dir, name)];
  };

  test.each([
    ['a missing kubeconfig', () => ['--kubeconfig', join(rig.dir, 'absent')], /absent.*point --kubeconfig at/],
    ['a malformed kubeconfig', () => file('bad', 'clusters:\n- a: [\n'), /not valid YAML or JSON at line \d; check/],
    [
      'a CA that is none',
      () => kubeconfig('ca', { cluster: { 'certificate-authority-data': 'AAAA' } }),
      /no PEM certificate; put/,
    ],
    [
      'an exec plugin with no version',
      () => kubeconfig('exec', { user: { exec: { command: 'x' } } }),
      /exec has no apiVersion.*; set it/,
    ],
    [
      'a proxy port in use',
      () => ['--proxy-secure-port', `${rig.hub.port}`],
      /port VALUE .*in use; .*--proxy-secure-port/,
    ],
    ['an admin port in use', () => ['--serve-port', `${rig.hub.adminPort}`], /port VALUE .*in use; .*--serve-port/],
    ['a root directory in use', () => ['--root-dir', rig.hub.rootDir], /another hub holds VALUE; stop it/],
    [
      'itself as upstream',
      () => ['--server-addr', `https://localhost:${rig.hub.port}`, '--proxy-secure-port', `${rig.hub.port}`],
      /is this hub itself; give/,
    ],
    ['a user in an address', () => ['--server-addr', `https://a%@127.0.0.1:${rig.link.port}`], /Leave out the user/],
    ["another node's name", () => ['--node-name', 'n2'], /--node-name is n2.* is for n1; remove/],
    ['an unknown filter', () => ['--disabled-resource-filters', 'nope'], /no filter named "nope"; use one of/],
    ['a port out of range', () => ['--serve-port', '70000'], /--serve-port.*70000.*from 0 to 65535/],
    ['a pod address that is none', () => ['--pod-address', '0.0.0.0'], /--pod-address.*one address that pods can/],
    ['an empty root directory', () => ['--root-dir', ''], /--root-dir.*Give a directory/],
    ["a resource in YurtHub's form", () => ['--shared-resources', '/v1/services'], /VALUE.*Give plural names/],
    ['a misspelt flag', () => ['--root-dri', 'x'], /--root-dri.*Did you mean --root-dir/],
  ])('%s', async (_, given, expected) => {
    const args = await given();
    const usual = [
      '--kubeconfig',
      rig.kubeconfig,
      '--proxy-secure-port',
      '0',
      '--serve-port',
      '0',
      '--log-level',
      'warn',
    ];
    const { code, stdout, stderr } = await runHoldfast([
      'serve',
      ...usual,
      '--root-dir',
      join(rig.dir, 'second'),
      ...args,
    ]);
    expect([code, stdout, stderr]).toEqual([1, '', expect.stringMatching(/^holdfast: .*\n$/)]);
    expect(stderr).toMatch(new RegExp(expected.source.replace('VALUE', args[1])));
  });

  test('and the hub that was running is none the worse', async () => {
    expect((await rig.node.get('/api/v1/services')).names).toEqual(['kubernetes']);
    expect(await rig.hub.status()).toMatchObject({ online: true, degraded: false });
  });
});

test('serves from hand-written kubeconfigs: CRLF, contexts, relative paths, one PEM, a token', async () => {
  const rig = await useRig();
  const dir = join(rig.dir, 'my config');
  await mkdir(join(dir, 'pki'), { recursive: true });
  await writeFile(join(dir, 'pki', 'ca.crt'), rig.api.ca.cert);
  await writeFile(join(dir, 'pki', 'both.pem'), `${rig.nodeKeys.cert}\n${rig.nodeKeys.key}`.replaceAll('\n', '\r\n'));
  const token = rig.api.auth.addToken('system:node:n1', ['system:nodes']);
  const text = (context) => `\ufeff# edited by hand
current-context: ${context}
clusters:
- name: edge
  cluster: {server: "${rig.link.url}/", certificate-authority: pki/ca.crt}
contexts:
- {name: by-token, context: {cluster: edge, user: token}}
- {name: by-certificate, context: {cluster: edge, user: certificate}}
users:
- {name: token, user: {token: "${token}"}}
- name: certificate
  user:
    client-certificate: ./pki/both.pem
    client-key: ./pki/both.pem
`;
  for (const [context, shown] of [
    ['by-certificate', undefined],
    ['by-token', token],
  ]) {
    const kubeconfig = join(dir, context);
    await writeFile(kubeconfig, text(context).replaceAll('\n', '\r\n'));
    await rig.hub.restart({ kubeconfig });
    const client = shown ? rig.client({ token }) : rig.node.with({});
    expect((await client.get(configMaps(context))).names).toEqual([]);
    const [request] = rig.api.requests(context);
    expect([request.user.username, request.token]).toEqual(['system:node:n1', shown]);
  }
});

test('flags come from the environment too, and the command line wins', async () => {
  const env = { HOLDFAST_NODE_NAME: 'n1', HOLDFAST_ENABLE_RESOURCE_FILTER: 'false', HOLDFAST_LOG_LEVEL: 'error' };
  const rig = await useRig({ args: ['--log-level=debug'], env: { ...env, HOLDFAST_POD_ADDRESS: '127.0.0.2' } });
  const client = rig.node.with({ url: `https://127.0.0.2:${rig.hub.port}` });
  expect((await client.get('/api/v1/services')).object.items[0].spec.clusterIP).toBe('10.96.0.1');
  await eventually(() => rig.hub.logs.some((record) => record.level === 'debug' && record.resource === 'services'));
  expect(rig.hub.output.trim().split('\n')).toHaveLength(rig.hub.logs.length);
  for (const path of ['/v1/healthz', '/v1/readyz']) expect((await rig.hub.admin(path)).status).toBe(200);
});

test('a variable that is empty, or switches a flag off, counts as not set', async () => {
  const rig = await useRig({
    env: { HOLDFAST_POD_ADDRESS: '', HOLDFAST_TLS_CERT_FILE: '', HOLDFAST_SHARED_RESOURCES: '' },
  });
  await rig.node.get('/api/v1/services?resourceVersion=0');
  const { filters } = await rig.hub.status();
  expect(filters[0]).toMatchObject({ name: 'masterservice', reason: '--pod-address is not set' });
  // The list was in JSON, and the filters' own feed of Services is in protobuf.
  await eventually(async () => {
    const ofServices = (await rig.hub.status()).feeds.filter(({ resource }) => resource === 'services');
    expect(ofServices.map(({ encoding }) => encoding)).toEqual(['protobuf']);
  });
  const get = ['cache', 'get', 'services', 'kubernetes', '--root-dir', rig.hub.rootDir];
  expect((await runHoldfast(get, { env: { HOLDFAST_RAW: 'false' } })).stdout).toMatch(/^\{\n {2}"/);
});

test('a pod address that cannot be had is reported and tried again, while kubelet is served', async () => {
  const rig = await useRig({ ownPki: true });
  const holder = createServer().listen(rig.hub.port, '127.0.0.2');
  onTestFinished(() => void holder.close());
  await once(holder, 'listening');
  await rig.reboot({ abrupt: true, args: ['--pod-address', '127.0.0.2'] });
  expect((await rig.node.get('/version')).status).toBe(200);
  expect((await rig.hub.status()).problems).toEqual([expect.stringContaining('--pod-address 127.0.0.2')]);
  holder.close();
  await eventually(async () => !(await rig.hub.status()).degraded);
  expect((await rig.node.with({ url: `https://127.0.0.2:${rig.hub.port}` }).get('/version')).status).toBe(200);
});

test('a request that has been through this hub before is refused, so that a loop ends', async () => {
  const rig = await useRig();
  await rig.node.get(configMaps('first'));
  const { via } = rig.api.requests('/first/')[0].headers;
  const { status, object } = await rig.node.get(configMaps('again'), { headers: { via } });
  expect([status, object.message]).toEqual([508, expect.stringContaining('leads back to this hub')]);
});

test('SIGTERM ends watches cleanly, lets a request finish, and loses nothing that was sent', async () => {
  const rig = await useRig();
  const path = configMaps('default');
  const version = versionOf(await rig.node.get(path));
  const clients = [rig.node, rig.node.with({ http1: true })];
  const watches = await Promise.all(clients.map((client) => client.watch(from(path, version))));
  const held = new Promise((resolve) => rig.api.intercept('/slow/', (_, proceed) => resolve(proceed)));
  const slow = rig.node.post(configMaps('slow'), configMap('a'));
  const proceed = await held;
  rig.api.put(configMap('last'));
  for (const watch of watches) await watch.next();

  const stopped = rig.hub.stop();
  for (const watch of watches) expect(await watch.ended).toBe('clean');
  // A watch that was accepted now would end at once, which makes client-go list again.
  for (const client of clients) await expect(client.watch(from(path, version))).rejects.toThrow();
  proceed();
  expect([(await slow).status, await stopped]).toEqual([201, 0]);
  await rig.link.refuse();
  await rig.reboot({ abrupt: true });
  expect((await rig.node.get(path)).names).toEqual(['last']);
});
