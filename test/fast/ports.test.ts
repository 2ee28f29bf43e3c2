import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { reservePort } from '../support/ports.js';

test('a port is not reserved twice, nor one that a server has', async () => {
  const reserved = await reservePort();
  const server = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const taken = [reserved, server.address().port];
  const offers = [...taken];
  let next = reserved;
  expect(taken).not.toContain(await reservePort(() => offers.shift() ?? ++next));
});
