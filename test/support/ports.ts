import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { eventually } from './eventually.js';

const HOST = '127.0.0.1';
/** Below the ephemeral range, so that the kernel gives these to nobody by itself. */
const RANGE = [12_000, 32_000] as const;

/**
 * A TCP port that stays this process's while its server is down. The UDP port of the same number is the lock between
 * test processes, and goes with the process however that ends.
 */
export function reservePort(pick = () => randomInt(...RANGE)): Promise<number> {
  const attempt = async () => {
    const port = pick();
    const lock = createSocket('udp4').unref();
    try {
      await once(lock.bind(port, HOST), 'listening');
      const probe = createServer().listen(port, HOST);
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      return port;
    } catch (error) {
      lock.close();
      throw error;
    }
  };
  return eventually(attempt, { what: 'a free port' });
}
