import { buffer } from 'node:stream/consumers';
import { pino } from 'pino';
import type { TestContext } from 'vitest';
import { systemClock } from '../../../src/upstream/clock.js';
import type { UpstreamRequest } from '../../../src/upstream/exchange.js';
import { type LinkTimings, TICK_MS } from '../../../src/upstream/silence.js';
import { Upstream } from '../../../src/upstream/upstream.js';
import { eventually } from '../../support/eventually.js';
import { type FakeOptions, startFakeApiServer } from '../../support/fake/server.js';
import { type Link, startLink } from '../../support/link.js';
import { createCa } from '../../support/pki.js';
import type { Reply } from '../../support/reply.js';
import { type Rig, type RigOptions, startRig } from '../../support/rig.js';
import { ManualClock } from './manual-clock.js';

export const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
export const WATCH = `${PODS}&watch=true`;
export const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';

/** The flags' defaults. */
export const TIMINGS: LinkTimings = {
  probeAfterMs: 1000,
  idleProbeMs: 30_000,
  minPatienceMs: 2000,
  maxPatienceMs: 8000,
  maxReconnectMs: 30_000,
};

/** Flags for a hub that must not take a pause of the test's process, which runs the link too, for an outage. */
export const PATIENT = ['--min-probe-timeout', '15s', '--max-probe-timeout', '15s'];

interface Options extends FakeOptions {
  servers?: number;
  lbMode?: 'rr' | 'priority';
  timings?: Partial<LinkTimings>;
  /** The link is judged by the system's clock, and `clock` has no effect. */
  realTime?: boolean;
  /** Runs before the first health check. */
  prepare?: (rig: { link: Link; clock: ManualClock; upstream: Upstream }) => Promise<void>;
}

/**
 * The hub's upstream side in this process, with a link and a fake API server for each address. It sends no probe and
 * does not reconnect until the test advances `clock`.
 */
export async function useUpstream({ onTestFinished }: TestContext, options: Options = {}) {
  const { servers = 1, lbMode = 'rr', timings, realTime, prepare, ...fake } = options;
  const clock = new ManualClock();
  const ca = await createCa();
  const apis = await Promise.all(Array.from({ length: servers }, () => startFakeApiServer({ ca, ...fake })));
  const links = await Promise.all(apis.map((api) => startLink(api.port)));
  const identity = { ca: ca.cert, certificate: await ca.node('n1') };
  const upstream = new Upstream({
    servers: links.map((link) => new URL(link.url)),
    lbMode,
    timings: { ...TIMINGS, ...timings },
    clock: realTime ? systemClock : clock,
    userAgent: 'holdfast/test',
    log: pino({ enabled: false }),
    identity: () => identity,
  });
  onTestFinished(async () => {
    upstream.stop();
    await Promise.all([...links, ...apis].map((each) => each.close()));
  });
  const isUp = () => upstream.servers.every(({ health }) => health.state === 'up');
  /** Lets time pass until every server is back. */
  const allUp = () =>
    eventually(() => {
      if (!isUp()) clock.advance(TICK_MS);
      return isUp();
    });
  /** Lets time pass until the first server, whose link is silent, is given up. */
  const waitOutSilence = async () => {
    // A request that was made in this turn of the event loop has yet to reach its connection.
    await new Promise(setImmediate);
    clock.advanceUntil(() => upstream.servers[0].health.state === 'down');
  };
  /** Waits until the first link has delivered all that the hub has sent, and the hub has all that it delivered. */
  const settled = () =>
    eventually(async () => {
      await new Promise(setImmediate);
      const { sent, received } = upstream.servers[0].traffic;
      return sent === links[0].bytes.toServer && received === links[0].bytes.toClient;
    });
  await prepare?.({ link: links[0], clock, upstream });
  upstream.start();
  await eventually(isUp);

  const open = (url: string, more: Partial<UpstreamRequest> = {}) =>
    upstream.send({ lane: 'node', method: 'GET', url, headers: {}, ...more });
  const send = async (url: string, more?: Partial<UpstreamRequest>) => {
    const { status, body } = await open(url, more);
    return { status, text: String(await buffer(body)) };
  };
  const create = (name: string) =>
    send(CONFIG_MAPS, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: Buffer.from(JSON.stringify({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name } })),
    });
  return {
    upstream,
    apis,
    links,
    api: apis[0],
    link: links[0],
    clock,
    allUp,
    waitOutSilence,
    settled,
    open,
    send,
    create,
  };
}

/** As `useRig`, for a concurrent test, whose hooks come only with its context. */
export async function useOwnRig(context: TestContext, options?: RigOptions): Promise<Rig> {
  const rig = await startRig(options);
  context.onTestFailed(() => console.error(rig.hub.output.split('\n').slice(-40).join('\n')));
  context.onTestFinished(() => rig.close());
  return rig;
}

export const isReplayed = ({ headers }: Reply): boolean => `${headers['cache-status']}`.includes('offline');

export const watchFrom = (path: string, list: Reply): string =>
  `${path}&watch=true&resourceVersion=${list.object.metadata.resourceVersion}`;
