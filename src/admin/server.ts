import type { AddressInfo } from 'node:net';
import fastify from 'fastify';
import type { Logger } from 'pino';
import { within } from '../base/timeout.js';
import type { BootCheck } from '../node/verdict/boot-check.js';
import { type Verdict, withoutNames } from '../node/verdict/findings.js';
import { type Answerer, ControlSocket } from './control-socket.js';
import type { Traffic } from './metrics.js';
import type { Status } from './status.js';

const SOCKET_TIMEOUT_MS = 1000;

export interface AdminOptions {
  readonly rootDir: string;
  readonly check: BootCheck;
  readonly log: Logger;
  readonly cacheCommand: Answerer;
  status(verdict: Verdict): Status;
  traffic(): Traffic;
}

export interface Admin {
  /** Gives the port. */
  listen(host: string, port: number): Promise<number>;
}

/** What operators see. Host-network pods can reach the port, so it changes nothing and names no object. */
export function createAdmin({ rootDir, check, log, cacheCommand, status, traffic }: AdminOptions): Admin {
  const app = fastify();
  // Both hold from the moment that the proxy listens: a hub with no link or no cache is still needed.
  app.get('/v1/healthz', async () => 'ok\n');
  app.get('/v1/readyz', async () => 'ok\n');
  app.get('/v1/status', async () => status(withoutNames(await check.recent())));
  app.get('/metrics', async (_, reply) => {
    const { CONTENT_TYPE, renderMetrics } = await import('./metrics.js');
    return reply.type(CONTENT_TYPE).send(await renderMetrics(status(await check.recent()), traffic()));
  });

  const control = new ControlSocket(
    rootDir,
    async (command, query) => (command === 'status' ? status(await check.verdict(true)) : cacheCommand(command, query)),
    log,
  );
  return {
    async listen(host, port) {
      await within(SOCKET_TIMEOUT_MS, control.keepListening());
      await app.listen({ host, port });
      return (app.server.address() as AddressInfo).port;
    },
  };
}
