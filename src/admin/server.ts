import type { AddressInfo } from 'node:net';
import fastify from 'fastify';
import { type Observed, statusOf } from './status.js';

export interface Admin {
  /** Gives the port. */
  listen(host: string, port: number): Promise<number>;
}

/** The admin port. Nothing on it changes state. */
export function createAdmin(hub: Observed): Admin {
  const app = fastify();
  // Both hold from the moment that the proxy listens: a hub with no link or no cache is still needed.
  app.get('/v1/healthz', async () => 'ok\n');
  app.get('/v1/readyz', async () => 'ok\n');
  app.get('/v1/status', async () => statusOf(hub));
  return {
    async listen(host, port) {
      await app.listen({ host, port });
      return (app.server.address() as AddressInfo).port;
    },
  };
}
