import { buffer } from 'node:stream/consumers';
import { pino } from 'pino';
import type { TestContext } from 'vitest';
import type { UpstreamRequest } from '../../../src/upstream/exchange.js';
import type { LinkTimings } from '../../../src/upstream/silence.js';
import { Upstream } from '../../../src/upstream/upstream.js';
import { eventually } from '../../support/eventually.js';
import { type FakeOptions, startFakeApiServer } from '../../support/fake/server.js';
import { startLink } from '../../support/link.js';
import { createCa } from '../../support/pki.js';
import type { Reply } from '../../support/reply.js';
import { type Rig, type RigOptions, startRig } from '../../support/rig.js';

export const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
export const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';

// The flags' defaults, but for the patience: a busy test machine must not pass for a silent link.
const TIMINGS: LinkTimings = {
  probeAfterMs: 1000,
  idleProbeMs: 30_000,
  minPatienceMs: 8000,
  maxPatienceMs: 8000,
  maxReconnectMs: 30_000,
};

interface Options extends FakeOptions {
  servers?: number;
  lbMode?: 'rr' | 'priority';
  timings?: Partial<LinkTimings>;
}

/** The hub's upstream side in this process, with a link and a fake API server for each address. */
export async function useUpstream({ onTestFinished }: TestContext, options: Options = {}) {
  const { servers = 1, lbMode = 'rr', timings, ...fake } = options;
  const ca = await createCa();
  const apis = await Promise.all(Array.from({ length: servers }, () => startFakeApiServer({ ca, ...fake })));
  const links = await Promise.all(apis.map((api) => startLink(api.port)));
  const identity = { ca: ca.cert, certificate: await ca.node('n1') };
  const upstream = new Upstream({
    servers: links.map((link) => new URL(link.url)),
    lbMode,
    timings: { ...TIMINGS, ...timings },
    userAgent: 'holdfast/test',
    log: pino({ enabled: false }),
    identity: () => identity,
  });
  onTestFinished(async () => {
    upstream.stop();
    await Promise.all([...links, ...apis].map((each) => each.close()));
  });
  const allUp = () => eventually(() => upstream.servers.every(({ health }) => health.state === 'up'));
  upstream.start();
  await allUp();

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
  return { upstream, apis, links, api: apis[0], link: links[0], allUp, open, send, create };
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

/** A read by the node, and how long it took by the hub's own clock. Needs `--log-level debug`. */
export async function answered({ node, hub }: Rig, client: string, path: string): Promise<[Reply, number]> {
  const reply = await node.get(path, { headers: { 'user-agent': client } });
  return [reply, await eventually(() => hub.logs.find((record) => record.client === client).ms)];
}
