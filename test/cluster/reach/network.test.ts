// Each case runs real kubectl against a real API server twice: by itself, and through a hub that has the same
// kubeconfig and the same variables.
import { readFile, writeFile } from 'node:fs/promises';
import { createServer as createHttpsServer, request } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createServer as createTlsServer } from 'node:tls';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { askControl } from '../../../src/cli/hub-client.js';
import { statusText } from '../../../src/cli/status-text.js';
import { eventually } from '../../support/eventually.js';
import { HOLDFAST_BIN, startHub } from '../../support/hub.js';
import { createCa } from '../../support/pki.js';
import { issueCertificate } from '../../support/real/authority.js';
import { uniqueName } from '../../support/real/cluster-client.js';
import { program } from '../../support/real/programs.js';
import { sharedCluster } from '../../support/real/shared-cluster.js';
import { API_IP, API_NAME, PROXY_IP, type Site, splice, startSite } from './site.js';

const PASSWORD = 'hunter2';
const HTTP_PROXY = `me:${PASSWORD}@proxy.test:3128`;
const FIRST_PORT = 7000;
const DAY_MS = 86_400_000;

let [site, cluster, keys, kubectl]: [Site?, ...unknown[]] = [];
let nextPort = FIRST_PORT;

const tlsServer = (options, handle = () => {}) => {
  const server = createTlsServer(options, handle);
  return (socket) => server.emit('connection', socket);
};

beforeAll(async () => {
  [site, cluster] = await Promise.all([startSite(), sharedCluster()]);
  keys = await cluster.issue(`system:node:${uniqueName('node')}`, ['system:nodes']);
  kubectl = await program('kubectl', cluster.version);
  const config = join(site.dir, 'tinyproxy.conf');
  const allowed = Array.from({ length: 40 }, (_, n) => `ConnectPort ${FIRST_PORT + n}\n`).join('');
  await writeFile(config, `Port 3128\nListen ${PROXY_IP}\nBind ${PROXY_IP}\nBasicAuth me ${PASSWORD}\n${allowed}`);
  const socks = ['microsocks', '-i', PROXY_IP, '-b', PROXY_IP, '-p', '1080', '-u', 'me', '-P', `${PASSWORD}@/:`];
  await Promise.all([site.startProxy(['tinyproxy', '-d', '-c', config], 3128), site.startProxy(socks, 1080)]);
  // tinyproxy has no TLS of its own.
  const toProxy = async (socket) => splice(socket, await site.connect(PROXY_IP, 3128));
  await site.listen(3129, tlsServer(await cluster.issueServing(['proxy.test']), toProxy));
  await site.listen(3130, tlsServer(await (await createCa('Office')).server({ hosts: ['proxy.test'] }), toProxy));
});
afterAll(() => site?.close());

/** A stand-in for a load balancer that ends TLS, speaks only HTTP/1.1, and serves the cluster under a prefix. */
async function balancer() {
  const server = createHttpsServer(await cluster.issueServing([API_NAME]), (asked, answer) => {
    const [, path] = /^\/k8s\/clusters\/c-1(\/.*)/.exec(asked.url) ?? [];
    if (!path) return answer.writeHead(404).end();
    const options = { ca: cluster.ca, ...keys, method: asked.method, headers: asked.headers, agent: false };
    const onward = request(cluster.url + path, options, (reply) =>
      reply.pipe(answer.writeHead(reply.statusCode, reply.headers)),
    );
    asked.pipe(onward.on('error', () => answer.destroy()));
    answer.on('close', () => onward.destroy());
  });
  return (socket) => server.emit('connection', socket);
}

/** Serves the case's own port, and runs kubectl by itself. `routes` says from where the port was reached. */
async function tryDirectly({ host = API_NAME, prefix = '', port = nextPort++, front, fields, env }) {
  const routes = new Set();
  const serve = front ? await front() : (socket) => splice(socket, connect(cluster.port, '127.0.0.1'));
  await site.listen(port, (socket) => {
    routes.add(socket.remoteAddress === PROXY_IP ? 'proxy' : 'direct');
    serve(socket);
  });
  const kubeconfig = await cluster.kubeconfig(keys, `https://${host}:${port}${prefix}`);
  const config = parse(await readFile(kubeconfig, 'utf8'));
  Object.assign(config.clusters[0].cluster, fields);
  await writeFile(kubeconfig, stringify(config));
  const ask = async (file, variables) => {
    const args = ['--kubeconfig', file, 'get', 'service', 'kubernetes', '--output=name'];
    const said = await site.run([kubectl, ...args], variables).catch((error) => error);
    return said === 'service/kubernetes\n' ? [...routes].join() : 'refused';
  };
  const outcome = await ask(kubeconfig, env);
  routes.clear();
  return { outcome, kubeconfig, ask };
}

async function compare(context, given) {
  const { outcome, kubeconfig, ask } = await tryDirectly(given);
  const hub = await startHub({
    kubeconfig,
    env: given.env,
    args: ['--log-level=debug', '--min-probe-timeout=20s'],
    command: [...site.enter, process.execPath, HOLDFAST_BIN],
  });
  context.onTestFailed(() => console.error(hub.output));
  context.onTestFinished(() => hub.close());
  const status = await eventually(async () => {
    const current = await askControl(hub.rootDir, '/status', 20_000);
    return current.servers[0].state !== 'unknown' && current;
  });
  const throughHub = await ask(await cluster.kubeconfig(keys, hub.url, hub.ca));
  const shown = hub.output + JSON.stringify(status) + statusText(status);
  for (const secret of [PASSWORD, btoa(`me:${PASSWORD}`)]) context.expect(shown).not.toContain(secret);
  return { kubectl: outcome, hub: throughHub, status };
}

const socksUrl = (password) => `socks5://me:${encodeURIComponent(password)}@proxy.test`;
const certified = { 'tls-server-name': API_NAME };

describe.concurrent('kubectl and the hub take the same route', () => {
  test.for([
    [
      'proxy-url, which NO_PROXY does not touch',
      'proxy',
      { fields: { 'proxy-url': `http://${HTTP_PROXY}` }, env: { NO_PROXY: '*', HTTPS_PROXY: 'proxy.test:1' } },
    ],
    ['https_proxy with no scheme', 'proxy', { host: API_IP, env: { https_proxy: HTTP_PROXY } }],
    [
      'a range in NO_PROXY',
      'direct',
      { host: API_IP, env: { HTTPS_PROXY: HTTP_PROXY, NO_PROXY: 'a.test,10.96.0.0/12' } },
    ],
    [
      "an https proxy from the cluster's CA",
      'proxy',
      { env: { HTTPS_PROXY: `https://me:${PASSWORD}@proxy.test:3129` } },
    ],
    ['a SOCKS5 proxy', 'proxy', { fields: { 'proxy-url': socksUrl(`${PASSWORD}@/:`) } }],
    ['a slow A record, and an AAAA record with no route', 'direct', { host: 'far.test', fields: certified }],
    ['several addresses, of which one is silent', 'direct', { host: 'several.test', fields: certified }],
    ['an HTTP/1.1 balancer with a path prefix', 'direct', { front: balancer, prefix: '/k8s/clusters/c-1' }],
  ])('%s: %s', async ([, route, given], context) => {
    const { status, ...outcomes } = await compare(context, given);
    context.expect(outcomes).toEqual({ kubectl: route, hub: route });
    context.expect(statusText(status).includes('through the proxy')).toBe(route === 'proxy');
  });
});

describe.concurrent('both refuse, and the status says why', () => {
  const signedBy = (name, hosts) => async () =>
    tlsServer(await (await createCa(name)).server({ hosts, commonName: hosts[0] }));
  // OpenSSL reads the machine's clock, which a test must not set. So the certificate's dates are moved instead.
  const validFrom = (days) => async () => {
    const [notBefore, notAfter] = [days, days + 1].map((each) => new Date(Date.now() + each * DAY_MS));
    const subject = { commonName: 'server', hosts: [API_NAME], notBefore, notAfter };
    return tlsServer(await issueCertificate(cluster.access.authority, subject));
  };
  const redirect = async () => (socket) => socket.resume().end('HTTP/1.1 302 Found\r\nLocation: /login\r\n\r\n');

  test.for([
    ['an unknown name', 'dns', /cannot resolve nowhere.test/, /resolv\.conf/, { host: 'nowhere.test' }],
    [
      'a wrong password',
      'proxy',
      /answered 40[17]/,
      /password in HTTPS_PROXY/,
      { env: { HTTPS_PROXY: `you:${PASSWORD}@proxy.test:3128` } },
    ],
    [
      'a wrong SOCKS5 password',
      'proxy',
      /Authentication failed/,
      /password in proxy-url/,
      { fields: { 'proxy-url': socksUrl(PASSWORD) } },
    ],
    [
      'a port that the proxy forbids',
      'proxy',
      /answered 403/,
      /allow .*:6443, or add that to NO_PROXY/,
      { port: 6443, env: { HTTPS_PROXY: HTTP_PROXY } },
    ],
    [
      'an https proxy from another CA',
      'proxy',
      /signed by "Office"/,
      /kubeconfig's CA/,
      { env: { HTTPS_PROXY: `https://me:${PASSWORD}@proxy.test:3130` } },
    ],
    ['a portal in plain HTTP', 'captive-portal', /not TLS/, /sign in/, { front: redirect }],
    [
      'a portal with a certificate',
      'captive-portal',
      /as "wifi.hotel.test"/,
      /sign in/,
      { front: signedBy('Public', ['wifi.hotel.test']) },
    ],
    [
      'a firewall that inspects TLS',
      'intercepting-ca',
      /signed by "Firewall\?\[2J"/,
      /TLS inspection/,
      { front: signedBy('Firewall\x1b[2J', [API_NAME]) },
    ],
    ['a clock that is behind', 'clock', /not yet valid.*today is/, /set this node's clock/, { front: validFrom(30) }],
    ['a clock that is ahead', 'clock', /has expired.*today is/, /renew the server's/, { front: validFrom(-30) }],
  ])('%s: %s', async ([, cause, reason, advice, given], context) => {
    const { expect } = context;
    const { status, ...outcomes } = await compare(context, given);
    expect(outcomes).toEqual({ kubectl: 'refused', hub: 'refused' });
    const [server] = status.servers;
    expect(server).toMatchObject({
      state: 'down',
      cause,
      reason: expect.stringMatching(reason),
      advice: expect.stringMatching(advice),
    });
    const lines = statusText(status).replace(/ {2,}/g, ' ').split('\n');
    expect(lines).toContain(`${cause} ${server.advice}`);
  });
});
