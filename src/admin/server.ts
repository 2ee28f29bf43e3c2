import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Logger } from 'pino';
import { within } from '../base/timeout.js';
import type { BootCheck } from '../node/verdict/boot-check.js';
import { type Verdict, withoutNames } from '../node/verdict/findings.js';
import { type Answerer, ControlSocket } from './control-socket.js';
import type { Traffic } from './metrics.js';
import type { Status } from './status.js';

const SOCKET_TIMEOUT_MS = 1000;
// Whoever can reach the port must not be able to fill the hub's memory.
const MAX_CONNECTIONS = 256;
const IDLE_TIMEOUT_MS = 30_000;

interface Page {
  readonly type: string;
  readonly text: string;
}

const OK: Page = { type: 'text/plain; charset=utf-8', text: 'ok\n' };
const json = (value: unknown): Page => ({ type: 'application/json; charset=utf-8', text: JSON.stringify(value) });

const publicPart = (status: Status): Status => ({ ...status, verdict: withoutNames(status.verdict) });

export interface AdminOptions {
  readonly rootDir: string;
  readonly check: BootCheck;
  readonly log: Logger;
  /** Answers all else that comes over the control socket. */
  readonly otherCommand: Answerer;
  status(verdict: Verdict): Status;
  traffic(): Traffic;
}

export interface Admin {
  /** Gives the port. */
  listen(host: string, port: number): Promise<number>;
}

/** What operators see. Host-network pods can reach the port, so it changes nothing and names no object. */
export function createAdmin({ rootDir, check, log, otherCommand, status, traffic }: AdminOptions): Admin {
  const pages = new Map<string, () => Promise<Page>>([
    // Both hold from the moment that the proxy listens: a hub with no link or no cache is still needed.
    ['/v1/healthz', async () => OK],
    ['/v1/readyz', async () => OK],
    ['/v1/status', async () => json(publicPart(status(await check.recent())))],
    ['/metrics', metrics],
  ]);
  async function metrics(): Promise<Page> {
    const { CONTENT_TYPE, renderMetrics } = await import('./metrics.js');
    return { type: CONTENT_TYPE, text: await renderMetrics(status(await check.recent()), traffic()) };
  }
  const server = createServer(async ({ method, url = '' }, response) => {
    const send = (code: number, { type, text }: Page): void =>
      void response.writeHead(code, { 'content-type': type, 'content-length': Buffer.byteLength(text) }).end(text);
    const page = method === 'GET' || method === 'HEAD' ? pages.get(url.split('?', 1)[0] ?? '') : undefined;
    if (!page) return send(404, json({ error: 'Not Found', statusCode: 404 }));
    await page().then(
      (made) => send(200, made),
      (error: Error) => send(500, json({ error: error.message, statusCode: 500 })),
    );
  });
  // A client that says nothing gives up its place soon.
  Object.assign(server, { maxConnections: MAX_CONNECTIONS, timeout: IDLE_TIMEOUT_MS });

  const control = new ControlSocket(
    rootDir,
    async (command, query) => (command === 'status' ? status(await check.verdict(true)) : otherCommand(command, query)),
    log,
  );
  return {
    async listen(host, port) {
      await within(SOCKET_TIMEOUT_MS, control.keepListening());
      await once(server.listen({ host, port }), 'listening');
      server.on('error', (error) => log.warn({ cause: error.message }, 'could not accept a connection'));
      return (server.address() as AddressInfo).port;
    },
  };
}
