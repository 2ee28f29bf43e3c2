// A failure here after an upgrade of undici or Node.js means that src/upstream/undici-internals.ts must change.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:http2';
import { connect } from 'node:tls';
import { promisify } from 'node:util';
import { Client as PublicClient } from 'undici';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import {
  adoptSession,
  Client,
  headersAsSent,
  wasNeverProcessed,
  withSessionOptions,
} from '../../../src/upstream/undici-internals.js';
import { startFakeApiServer } from '../../support/fake/server.js';

/** A connected client whose session nobody has adopted yet. `handler` answers `get()`. */
async function useClient(handler = undefined, { http1Only = false, sessionOptions = {} } = {}) {
  const api = await startFakeApiServer({ http1Only });
  const socket = connect({ host: '127.0.0.1', port: api.port, ca: api.ca.cert, ALPNProtocols: ['h2', 'http/1.1'] });
  await once(socket, 'secureConnect');
  const client = new Client(`https://127.0.0.1:${api.port}`, {
    allowH2: true,
    connect: (_, done) => queueMicrotask(() => withSessionOptions(sessionOptions, () => done(null, socket))),
  });
  onTestFinished(async () => {
    await client.destroy();
    await api.close();
  });
  const get = async (headers = {}) => (await client.request({ method: 'GET', path: '/livez', headers })).body.text();
  await get();
  if (handler) api.intercept('/livez', handler);
  return { client, socket, get };
}

test("the Client that is loaded by its path is undici's public one", () => {
  expect(Client).toBe(PublicClient);
});

test("loading it leaves out undici's index, fetch and mocks", async () => {
  const built = new URL('../../../dist/upstream/undici-internals.js', import.meta.url);
  const script = `import('${built}').then(() => console.log(Object.keys(require.cache).join('\\n')))`;
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', script]);
  expect(stdout).toContain('undici/lib/dispatcher/client.js');
  expect(stdout).not.toMatch(/undici\/(index\.js|lib\/mock\/|lib\/web\/fetch\/index\.js)/);
});

test('the session is found on the socket and can be pinged, which the client cannot', async () => {
  const { client, socket } = await useClient();
  const session = adoptSession(socket, () => {});
  expect(await new Promise((resolve) => session.ping(resolve))).toBeNull();
  expect('ping' in client).toBe(false);
});

test('there is no session over HTTP/1.1', async () => {
  const { socket } = await useClient(undefined, { http1Only: true });
  expect(adoptSession(socket, () => {})).toBeUndefined();
});

describe('a request that is in flight at a GOAWAY', () => {
  const goAwayThenAnswer = (exchange, proceed) => {
    const { session } = exchange.response.stream;
    session.goaway();
    // The answer to a PING shows that the GOAWAY before it has arrived.
    setImmediate(() => session.ping((error) => error || proceed()));
  };

  test('is failed by undici alone', async () => {
    const { get } = await useClient(goAwayThenAnswer);
    await expect(get()).rejects.toThrow('GOAWAY');
  });

  test('is answered on an adopted session', async () => {
    const { socket, get } = await useClient(goAwayThenAnswer);
    const onGoaway = vi.fn();
    adoptSession(socket, onGoaway);
    expect(await get()).toBe('ok');
    expect(onGoaway).toHaveBeenCalled();
  });
});

describe('a body that is cut short by RST_STREAM with NO_ERROR', () => {
  const sendHalf = ({ response: { stream } }) => {
    stream.respond({ ':status': 200 });
    // Closing a stream in the usual way would first end its body.
    stream.end = () => stream;
    stream.write('half', () => stream.close(constants.NGHTTP2_NO_ERROR));
  };

  test('passes for whole with undici alone', async () => {
    const { get } = await useClient(sendHalf);
    expect(await get()).toBe('half');
  });

  test('fails on an adopted session', async () => {
    const { socket, get } = await useClient(sendHalf);
    adoptSession(socket, () => {});
    await expect(get()).rejects.toThrow('the stream was reset with code 0');
  });
});

describe("an error's message tells whether the server can have processed the request", () => {
  test.for([
    ['NGHTTP2_REFUSED_STREAM', true],
    ['NGHTTP2_INTERNAL_ERROR', false],
    ['NGHTTP2_CANCEL', false],
  ])('after RST_STREAM with %s', async ([code, never]) => {
    const { socket, get } = await useClient(({ response }) => response.stream.close(constants[code]));
    adoptSession(socket, () => {});
    const error = await get().catch((cause) => cause);
    expect(error).toBeInstanceOf(Error);
    expect(wasNeverProcessed(error)).toBe(never);
  });

  test('after a HEADERS frame that could not be sent', async () => {
    const { socket, get } = await useClient();
    adoptSession(socket, () => {});
    const error = await get({ 'too-large': 'x'.repeat(90_000) }).catch((cause) => cause);
    expect(error.message).toContain('frameError');
    expect(wasNeverProcessed(error)).toBe(true);
  });
});

describe("a reply's headers", () => {
  const sendMany = (exchange) => exchange.sendBytes(200, 'ok', { warning: Array(130).fill('299 - "a"') });

  test('are limited to 128 with undici alone, and not with the option that it does not pass on', async () => {
    await expect((await useClient(sendMany)).get()).rejects.toThrow('ENHANCE_YOUR_CALM');
    expect(await (await useClient(sendMany, { sessionOptions: { maxHeaderListPairs: 200 } })).get()).toBe('ok');
  });

  test('are encoded twice by undici, which can be undone', async () => {
    const warning = Buffer.from('größe').toString('latin1');
    const { client } = await useClient((exchange) => exchange.sendBytes(200, 'ok', { warning }));
    const { headers, body } = await client.request({ method: 'GET', path: '/livez' });
    await body.dump();
    expect(headers.warning).not.toBe(warning);
    expect(headersAsSent(headers, true).warning).toBe(warning);
  });
});
