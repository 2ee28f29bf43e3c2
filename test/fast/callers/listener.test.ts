import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { Listener } from '../../../src/proxy/listener.js';
import { COSTS, memoryShares } from '../../../src/proxy/shares/memory-shares.js';
import { Quotas } from '../../../src/proxy/shares/quota.js';
import { Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { createCa } from '../../support/pki.js';

test.each([false, true])('past its limit an address is shut out, but never the node (HTTP/1.1 %s)', async (http1) => {
  const ca = await createCa();
  const pipeline = { handle: (_, response) => response.end('served') };
  const authenticator = {
    isNode: ({ subject }) => subject.includes('system:node:n1'),
    isNodeToken: (authorization) => authorization === 'Bearer node',
  };
  const shares = memoryShares(2 ** 26);
  const quotas = new Quotas({ ...shares, connections: { ...shares.connections, oneCaller: 2 * COSTS.connection } });
  const listener = new Listener(await ca.server(), pipeline, quotas, authenticator, pino({ enabled: false }));
  const url = `https://127.0.0.1:${await listener.listen('127.0.0.1', 0)}`;
  const clients = new Client({ url, ca: ca.cert, http1 });
  onTestFinished(() => {
    clients.close();
    listener.stopAccepting();
  });
  const [first, second] = [clients.with({}), clients.with({})];
  for (const client of [first, second]) expect((await client.get('/')).text).toBe('served');
  for (const options of [{}, await ca.node('n2')]) {
    const refused = await clients.with(options).get('/');
    expect(refused.object).toMatchObject({ code: 429, message: expect.stringContaining('--pod-memory') });
  }
  expect((await clients.with({}).upgrade('/', 'SPDY/3.1')).reply.status).toBe(429);
  for (const client of [clients.with(await ca.node('n1')), clients.with({ token: 'node' }), second]) {
    expect((await client.get('/')).text).toBe('served');
  }
  first.close();
  await eventually(async () => (await clients.with({}).get('/')).status === 200);
});
