import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { Dial } from '../../../src/upstream/dial/dial.js';
import { connectToAny } from '../../../src/upstream/dial/tcp.js';
import { serve } from '../tunnel/harness.js';

// The proxies here are stand-ins that misbehave. test/cluster/reach/ has real ones.

const TARGET = { host: '127.0.0.1', port: 6443 };
const dialThrough = (proxyUrl) => new Dial({ target: TARGET, identity: { ca: '', proxyUrl }, lane: 'node', alpn: [] });

describe('a proxy that does not connect is explained, without the password', () => {
  test.for([
    [
      'http',
      'HTTP/1.1 407 Wrong: me:hunter2\r\n\r\n',
      'proxy',
      /407 Proxy Authentication Required.*password in proxy-url/,
    ],
    ['http', 'HTTP/1.0 403 No\n\n', 'proxy', /403 Forbidden.*allow 127.0.0.1:6443/],
    ['http', 'HTTP/1.1 503 No\r\n\r\n', 'proxy', /can resolve and reach 127.0.0.1:6443/],
    ['http', 'HTTP/1.1 302 Found\r\nLocation: /login\r\n\r\n', 'captive-portal', /302 Found.*sign in/],
    ['http', 'HTTP/1.1 511 Sign in\r\n\r\n', 'captive-portal', /511/],
    ['http', 'SSH-2.0-OpenSSH\r\n', 'proxy', /Parse Error.*scheme, host and port/],
    ['http', '', 'proxy', /failed.*is running/],
    ['https', 'HTTP/1.1 400 Bad Request\r\n\r\n', 'proxy', /not TLS.*most proxies want http:/],
    ['socks5', 'HTTP/1.1 400 Bad Request\r\n\r\n', 'proxy', /Socks5.*scheme, host and port/],
  ])('%s, with the answer %j', async ([scheme, answer, cause, words]) => {
    const { port } = await serve((socket) => socket.once('data', () => socket.end(answer)));
    const error = await dialThrough(`${scheme}://me:hunter2@127.0.0.1:${port}`).ready.catch((thrown) => thrown);
    expect(error).toMatchObject({ sent: false, diagnosis: { cause } });
    expect(`${error.message}; ${error.diagnosis.advice}`).toMatch(words);
    expect(JSON.stringify([error.message, error])).not.toContain('hunter2');
  });

  test.for(['http', 'socks5'])('%s, with no answer', async (scheme) => {
    let asked: (socket) => void;
    const question = new Promise((resolve) => (asked = resolve));
    const { port } = await serve((socket) => socket.once('data', () => asked(socket)));
    const dial = dialThrough(`${scheme}://127.0.0.1:${port}`);
    const closed = once(await question, 'end');
    dial.giveUp('no answer');
    await expect(dial.ready).rejects.toThrow(`the proxy ${scheme}://127.0.0.1:${port} did not connect: no answer`);
    await closed;
  });

  test.for(['/', '?', '#'])('a password with a bare %s', async (character) => {
    const { ready } = dialThrough(`http://127.0.0.1:1${character}hunter2@127.0.0.1:3128`);
    await expect(ready).rejects.toThrow(/^proxy-url is not a URL$/);
  });
});

test('of several addresses the one that answers is used, and if none does, each is named', async () => {
  const { port } = await serve();
  const { signal } = new AbortController();
  const socket = await connectToAny(['127.0.0.2', '127.0.0.3', '127.0.0.1'], port, signal);
  expect(socket.remoteAddress).toBe('127.0.0.1');
  socket.destroy();
  await expect(connectToAny(['127.0.0.2', '127.0.0.3'], port, signal)).rejects.toThrow(
    `connect ECONNREFUSED 127.0.0.2:${port}, connect ECONNREFUSED 127.0.0.3:${port}`,
  );
});
