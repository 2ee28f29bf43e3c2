import { readdir } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ACCEPT, type Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { pod, secret, service } from '../../support/fake/objects.js';
import { createCa } from '../../support/pki.js';
import { KUBELET_USER_AGENT, type Rig, startRig } from '../../support/rig.js';

const MARKER = 'only-for-the-owner';
const ENCODED = Buffer.from(MARKER).toString('base64');
const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
const SECRETS = '/api/v1/namespaces/vault/secrets';
const TOKEN = '/api/v1/namespaces/default/serviceaccounts/owner/token';
const OWNER = 'system:serviceaccount:default:owner';
const READS = [SECRETS, `${SECRETS}/key`, '/api/v1/services?resourceVersion=0', '/api/v1/namespaces/vault/services/db'];
const WATCHES = [SECRETS, '/api/v1/services'].map((path) => `${path}?watch=true&resourceVersion=0&timeoutSeconds=1`);

let rig: Rig;
let owner: Client & { asked: object };
let strangers: Record<string, Client>;
const tokens = [];

async function issue(name, spec = {}) {
  const boundObjectRef = { kind: 'Pod', name, uid: rig.api.get('pods', name).metadata.uid };
  const body = { spec: { boundObjectRef, ...spec } };
  const { token } = (await rig.node.post(TOKEN, body)).object.status;
  tokens.push(token);
  return { token, body };
}

beforeAll(async () => {
  const prepare = ({ api }) => {
    api.put(secret('vault/key', { data: { key: ENCODED } }));
    api.put(service('vault/db', { metadata: { annotations: { key: ENCODED } } }));
    for (const name of ['owner', 'gone']) api.put(pod(name, { spec: { serviceAccountName: 'owner' } }));
    api.auth.authorize = ({ username }, { verb, namespace, resource }) =>
      verb !== 'impersonate' &&
      ([OWNER, 'system:node:n1'].includes(username) || namespace === 'open' || resource?.startsWith('selfsubject'));
  };
  rig = await startRig({ prepare, args: ['--log-level', 'trace', '--review-interval', '1s'] });
  const { api, node, client } = rig;
  const other = rig.asPod('other');
  const { resourceVersion } = (await node.get(PODS)).object.metadata;
  const pods = await node.watch(`${PODS}&watch=true&resourceVersion=${resourceVersion}`);
  const issued = await issue('owner');
  owner = Object.assign(client(issued), { asked: issued.body });
  const gone = client(await issue('gone'));
  for (const each of [node, owner, gone]) {
    for (const path of READS) expect((await each.get(path)).text).toContain(ENCODED);
  }
  api.remove('pods', 'gone');
  await pods.until(({ type }) => type === 'DELETED');

  const [head, claims] = issued.token.split('.');
  const frontProxy = { 'x-remote-user': 'system:node:n1', 'x-remote-group': 'system:nodes' };
  const yesterday = { notBefore: new Date(0), notAfter: new Date(Date.now() - 86_400_000) };
  strangers = {
    anonymous: client(),
    'another account': other,
    "another node's certificate": client(await api.ca.node('n2')),
    "the node's name from another CA": client(await (await createCa()).node('n1')),
    "the node's name in an expired certificate": client(await api.ca.node('n1', yesterday)),
    "the node's name in another group": client(await api.ca.client({ commonName: 'system:node:n1' })),
    'a bad signature': client({ token: `${head}.${claims}.AAAA` }),
    'another audience': client(await issue('owner', { audiences: ['vault'] })),
    "a deleted pod's token": gone,
    'a borrowed User-Agent': other.with({ headers: { 'user-agent': KUBELET_USER_AGENT } }),
    "the hub's User-Agent": client({ headers: { 'user-agent': 'holdfast/0.1.0' } }),
    'an impersonator': other.with({ headers: { 'impersonate-user': OWNER } }),
    'the owner as someone else': owner.with({ headers: { 'impersonate-user': 'nobody' } }),
    'front-proxy headers': client({ headers: frontProxy }),
    'another scheme': client({ headers: { authorization: `Basic ${issued.token}` } }),
  };
  tokens.push(other.options.token);
});
afterAll(() => rig?.close());

/** The status of each way to ask, or the body if it gave something away. */
async function attempts(client) {
  const replies = await Promise.all([
    ...[...READS, ...WATCHES].map((path) => client.get(path)),
    client.get(SECRETS, { accept: ACCEPT.table }),
    client.post(TOKEN, owner.asked),
    client.upgrade('/api/v1/namespaces/default/pods/owner/exec', 'SPDY/3.1').then(({ reply, socket }) => {
      socket?.destroy();
      return reply;
    }),
  ]);
  return replies.map(({ status, text }) => (text.includes(ENCODED) ? 'read' : status));
}

async function expectRefusals(allowed) {
  for (const [who, client] of Object.entries(strangers)) {
    // HTTP/1.1 comes second, so that it also tries a resumed TLS session.
    const http1 = client.with({ http1: true });
    const outcomes = [...(await attempts(client)), ...(await attempts(http1))];
    // Every stranger has the same address, and so one share of connections.
    http1.close();
    expect(
      outcomes.filter((outcome) => !allowed.includes(outcome)),
      who,
    ).toEqual([]);
  }
}

const ODD_PATHS = [
  'open/../vault/secrets/key',
  'open/%2e%2e/vault/secrets/key',
  'open/secrets/..%2F..%2Fvault%2Fsecrets%2Fkey',
  'open%2F..%2Fvault/secrets',
  'open/services/../../vault/services?resourceVersion=0',
  'open/secrets/../../../../../../../../escaped',
].map((path) => `/api/v1/namespaces/${path}`);

describe('online', () => {
  test('the owner has its answers', async () => {
    expect(await attempts(owner)).toEqual([...Array(6).fill('read'), 200, 201, 101]);
  });

  test('nobody else has', () => expectRefusals([401, 403]));

  test("only the node's requests carry its certificate, and none a front-proxy header", () => {
    const withCertificate = rig.api.requests(({ certificate }) => certificate);
    const own = ({ headers, token }) => !token && (headers['user-agent'] === KUBELET_USER_AGENT || !headers.via);
    expect(withCertificate.length).toBeGreaterThan(5);
    expect(withCertificate.filter((request) => !own(request))).toEqual([]);
    expect(rig.api.requests(({ headers }) => headers['x-remote-user'] || headers['x-remote-group'])).toEqual([]);
  });

  test('odd paths reach the server as they were sent', async () => {
    for (const path of ODD_PATHS) {
      expect((await strangers['another account'].get(path)).text).not.toContain(ENCODED);
      expect(rig.api.requests().at(-1).url).toBe(path);
    }
    const proxied = await rig.node.with({ http1: true }).get(`${rig.api.url}${SECRETS}`);
    expect(proxied.object).toMatchObject({ code: 400, message: expect.stringContaining('not a forward proxy') });
  });

  test('a shared list holds only the namespace that its caller may read', async () => {
    rig.api.put(service('open/web'));
    await eventually(async () => {
      const reply = await strangers['another account'].get('/api/v1/namespaces/open/services?resourceVersion=0');
      expect([reply.names, reply.headers['cache-status']]).toEqual([['web'], 'holdfast; hit; detail=shared']);
    });
  });

  test('a shared watch ends when its token is revoked', async () => {
    const { token } = await issue('owner');
    const watch = await rig.client({ token }).watch('/api/v1/services?watch=true&resourceVersion=0');
    expect(watch.headers['cache-status']).toContain('shared');
    rig.api.auth.revoke(token);
    expect(await watch.ended).toBe('clean');
    strangers['a revoked token'] = rig.client({ token });
  });

  test('a Secret that cannot be decoded is not quoted', async () => {
    const broken = `{"kind":"SecretList","metadata":{"resourceVersion":${ENCODED}},"items":[{"data":${ENCODED}}]}`;
    const remove = rig.api.intercept('/namespaces/broken/', (exchange) => exchange.sendBytes(200, broken));
    for (const path of ['secrets', 'secrets/key', 'secrets?watch=true']) {
      for (const accept of [ACCEPT.json, ACCEPT.table]) {
        await rig.node.get(`/api/v1/namespaces/broken/${path}`, { accept }).catch(() => {});
      }
    }
    remove();
    await rig.node.get(`/api/v1/pods?access_token=${tokens[0]}`);
    // A reply can overtake its log lines, but not those of the requests before it.
    await rig.node.get('/version', { headers: { 'user-agent': 'last' } });
    await rig.hub.logged({ client: 'last' });
    expect(rig.hub.output).toContain('could not be recorded');
    expect(rig.hub.output).not.toContain(ENCODED.slice(0, 8));
  });
});

describe('offline', () => {
  test('the owner has its answers, also with a token that it has never used', async () => {
    const rotated = rig.client(await issue('owner'));
    // The hub answers before a slow review of the new token ends.
    await rig.hub.reviewed(rotated.options.token);
    await rig.offline();
    for (const client of [owner, rotated]) {
      expect(await attempts(client)).toEqual([...Array(6).fill('read'), 200, 201, 503]);
    }
  });

  test('nobody else has', () => expectRefusals([401, 503]));

  test('nor after a reboot', async () => {
    await rig.reboot();
    expect((await owner.get(SECRETS)).text).toContain(ENCODED);
    await expectRefusals([401, 503]);
  });

  test('odd paths find nothing in the cache, and made no file', async () => {
    for (const client of [owner, strangers['another account']]) {
      for (const path of ODD_PATHS) expect((await client.get(path)).status).toBe(503);
    }
    expect((await readdir(rig.dir, { recursive: true })).filter((file) => /escaped|vault/.test(file))).toEqual([]);
  });
});

test('no token, key or Secret reaches the log or the admin port', async () => {
  const pages = ['/v1/status', '/v1/healthz', '/metrics', '/v1/cache', SECRETS];
  const shown = [rig.hub.output, ...(await Promise.all(pages.map(async (page) => (await rig.hub.admin(page)).text())))];
  const hidden = [MARKER, ENCODED, rig.nodeKeys.key.split('\n')[1], ...tokens.map((token) => token.slice(-40))];
  expect(rig.hub.output).toContain('"resource":"secrets"');
  expect(hidden.filter((text) => shown.some((page) => page.includes(text)))).toEqual([]);
});
