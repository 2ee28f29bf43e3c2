// What Node's HTTP/2 client does with a reply that is cut or refused differs between its releases.
import { once } from 'node:events';
import { constants } from 'node:http2';
import { connect as connectTcp, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Http2Transport } from '../../../src/upstream/transport/http2.js';
import { eventually } from '../../support/eventually.js';
import { startFakeApiServer } from '../../support/fake/server.js';

/** What becomes of one request that `handler` answers. */
async function outcomeOf(handler, headers = {}) {
  const api = await startFakeApiServer();
  api.intercept('/livez', handler);
  const socket = connect({ host: '127.0.0.1', port: api.port, ca: api.ca.cert, ALPNProtocols: ['h2'] });
  await once(socket, 'secureConnect');
  const events = { settings() {}, goaway: vi.fn(), failed() {} };
  const transport = new Http2Transport(new URL(api.url), socket, events);
  onTestFinished(() => [transport.destroy(), api.close()][1]);
  const got = { text: '', headers: {}, goaway: events.goaway };
  return new Promise((resolve) => {
    transport.start({ method: 'GET', headers }, '/livez', {
      sent() {},
      head: (_, given) => Object.assign(got.headers, given),
      data(chunk) {
        got.text += chunk;
        return true;
      },
      end: () => resolve({ ...got, is: 'whole' }),
      fail: (_, unprocessed) => resolve({ ...got, is: unprocessed ? 'unprocessed' : 'cut' }),
    });
  });
}

test('a request that is in flight at a GOAWAY is answered', async () => {
  const outcome = await outcomeOf((exchange, proceed) => {
    const { session } = exchange.response.stream;
    session.goaway();
    // The answer to a PING shows that the GOAWAY before it has arrived.
    setImmediate(() => session.ping((error) => error || proceed()));
  });
  expect(outcome).toMatchObject({ is: 'whole', text: 'ok' });
  expect(outcome.goaway).toHaveBeenCalled();
});

test.each([
  ['RST_STREAM with NO_ERROR', (stream) => stream.close(constants.NGHTTP2_NO_ERROR)],
  ['RST_STREAM with CANCEL', (stream) => stream.close(constants.NGHTTP2_CANCEL)],
  ['RST_STREAM with REFUSED_STREAM', (stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM)],
  ['the end of the connection', (stream) => stream.session.destroy()],
])('a body that is cut short by %s fails', async (_, cut) => {
  const sendHalf = ({ response: { stream } }) => {
    stream.respond({ ':status': 200 });
    // Closing a stream in the usual way would first end its body.
    stream.end = () => stream;
    stream.write('half', () => stream.session.ping(() => cut(stream)));
  };
  expect(await outcomeOf(sendHalf)).toMatchObject({ is: 'cut', text: 'half' });
});

test.for([
  ['NGHTTP2_REFUSED_STREAM', 'unprocessed'],
  ['NGHTTP2_INTERNAL_ERROR', 'cut'],
  ['NGHTTP2_CANCEL', 'cut'],
  ['NGHTTP2_NO_ERROR', 'cut'],
])('before its answer, RST_STREAM with %s leaves a request %s', async ([code, is]) => {
  expect(await outcomeOf(({ response }) => response.stream.close(constants[code]))).toMatchObject({ is });
});

test('a request whose headers could not be sent was not processed', async () => {
  expect(await outcomeOf(() => {}, { 'too-large': 'x'.repeat(90_000) })).toMatchObject({ is: 'unprocessed' });
});

test("a reply's headers may be more than 128, and keep their bytes", async () => {
  const warning = Array(130).fill(Buffer.from('größe').toString('latin1'));
  const outcome = await outcomeOf((exchange) => exchange.sendBytes(200, 'ok', { warning }));
  expect(outcome).toMatchObject({ is: 'whole', headers: { warning: warning.join(', ') } });
});

test('replies that arrive in one read, while a request is being written, each give their headers first', async () => {
  const api = await startFakeApiServer();
  const waiting = [];
  api.intercept('/livez', ({ response }) => void waiting.push(response));
  const clients = [];
  const relay = createServer((client) => {
    clients.push(client.on('error', () => {}));
    client.pipe(connectTcp(api.port, '127.0.0.1').on('error', () => {})).pipe(client);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  const socket = connect({ host: '127.0.0.1', port: relay.address().port, ca: api.ca.cert, ALPNProtocols: ['h2'] });
  await once(socket, 'secureConnect');
  const transport = new Http2Transport(new URL(api.url), socket, { settings() {}, goaway() {}, failed() {} });
  onTestFinished(() => [transport.destroy(), relay.close(), api.close()][2]);
  const heard = Array.from({ length: 24 }, () => []);
  for (const events of heard) {
    transport.start({ method: 'GET', headers: {} }, '/livez', {
      sent() {},
      head() {
        events.push('head');
        transport.ping(() => {});
      },
      data: () => events.push('data') > 0,
      end: () => events.push('end'),
      fail: (why) => events.push(why),
    });
  }
  await eventually(() => waiting.length === heard.length);
  clients[0].cork();
  // Node stops at each DATA frame while it is writing, and takes what is left of the read in one go afterwards.
  while (waiting.length > 0) {
    for (const response of waiting.splice(0, 4)) response.end('ok');
    await sleep(10);
  }
  clients[0].uncork();
  await eventually(() => heard.every((events) => events.length === 3));
  expect(heard).toEqual(heard.map(() => ['head', 'data', 'end']));
});
