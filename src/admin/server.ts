import type { AddressInfo } from 'node:net';
import fastify from 'fastify';
import { within } from '../base/timeout.js';
import { BootCheck } from '../node/verdict/boot-check.js';
import { withoutNames } from '../node/verdict/findings.js';
import { KubeletPresence } from '../node/verdict/kubelet-presence.js';
import { NodeCondition } from '../sync/node-condition.js';
import { ControlSocket } from './control-socket.js';
import { RequestTally } from './request-tally.js';
import { type Observed, statusOf } from './status.js';

// By default a minute, in which kubelet would have renewed its lease six times.
const KUBELET_PATIENCE_INTERVALS = 2;
const SOCKET_TIMEOUT_MS = 1000;

export interface AdminOptions {
  readonly rootDir: string;
  readonly nodeCondition: boolean;
  /** In milliseconds. */
  readonly verdictInterval: number;
}

export interface Admin {
  /** Gives the port. */
  listen(host: string, port: number): Promise<number>;
}

/** What operators see. Host-network pods can reach the port, so it changes nothing and names no object. */
export function createAdmin(hub: Observed, { rootDir, nodeCondition, verdictInterval }: AdminOptions): Admin {
  const tally = new RequestTally();
  const presence = new KubeletPresence(hub, KUBELET_PATIENCE_INTERVALS * verdictInterval);
  const judge = new BootCheck(hub, presence);
  hub.pipeline.on('answered', (outcome) => {
    tally.note(outcome);
    presence.note(outcome);
  });

  const app = fastify();
  // Both hold from the moment that the proxy listens: a hub with no link or no cache is still needed.
  app.get('/v1/healthz', async () => 'ok\n');
  app.get('/v1/readyz', async () => 'ok\n');
  app.get('/v1/status', async () => statusOf(hub, withoutNames(await judge.recent())));
  app.get('/metrics', async (_, reply) => {
    const { CONTENT_TYPE, renderMetrics } = await import('./metrics.js');
    return reply.type(CONTENT_TYPE).send(await renderMetrics(hub, tally, await judge.recent()));
  });

  const control = new ControlSocket(
    rootDir,
    async (command, query) => {
      if (command === 'status') return statusOf(hub, await judge.verdict(true));
      return (await import('./cache-commands.js')).answerWhileRunning(hub, command, query);
    },
    hub.log,
  );
  return {
    async listen(host, port) {
      await within(SOCKET_TIMEOUT_MS, control.keepListening());
      await app.listen({ host, port });
      if (nodeCondition) new NodeCondition(hub, judge, verdictInterval).start();
      return (app.server.address() as AddressInfo).port;
    },
  };
}
