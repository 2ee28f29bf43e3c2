import { PassThrough } from 'node:stream';
import { pino } from 'pino';
import { expect, test, vi } from 'vitest';
import { Pipeline } from '../../../src/proxy/pipeline.js';

// As when the hub is out of file descriptors, or its files are being replaced by another version's.
vi.mock('../../../src/proxy/upgrade.js', () => Promise.reject(new Error('EMFILE')));

test('an upgrade whose code cannot be loaded costs that connection, and not the process', async () => {
  const socket = new PassThrough();
  await new Pipeline({ log: pino({ enabled: false }) }).upgrade({ headers: {} }, socket, Buffer.alloc(0), undefined);
  expect(socket.destroyed).toBe(true);
});
