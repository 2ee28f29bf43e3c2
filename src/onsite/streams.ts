import { type IncomingMessage, request } from 'node:http';
import type { Duplex } from 'node:stream';
import { queryFlag } from '../kube/request.js';
import { Refusal } from '../kube/status.js';
import type { ContainerRuntime } from '../node/machine/container-runtime.js';
import { splice } from '../tunnel/splice.js';
import { containerName, findPod } from './containers.js';
import type { STREAMS } from './discovery.js';
import { keyOf, type PodObject } from './objects.js';
import type { Site } from './site.js';

const ANSWER_TIMEOUT_MS = 30_000;
// The session's token is not among them.
const HANDSHAKE_HEADER = /^(?:connection|upgrade|sec-websocket-.*|x-stream-protocol-version)$/;

type Action = (typeof STREAMS)[number];

async function urlFor(runtime: ContainerRuntime, action: Action, pod: PodObject, query: URLSearchParams) {
  const { sandboxId, containers } = await findPod(runtime, pod);
  if (!sandboxId) throw new Refusal(400, `the pod ${pod.metadata.name} is not running`);
  if (action === 'portforward') {
    const ports = query.getAll('ports').flatMap((text) => text.split(',').map(Number));
    if (ports.every((port) => Number.isInteger(port) && port > 0 && port <= 65_535))
      return runtime.portForward(sandboxId, ports);
    throw new Refusal(400, 'a port must be a number from 1 to 65535');
  }
  const name = containerName(pod, query);
  const container = containers.find((one) => one.name === name && one.state === 'running');
  if (!container) throw new Refusal(400, `container "${name}" in pod "${pod.metadata.name}" is not running`);
  const on = (stream: string): boolean => queryFlag(query, stream) ?? false;
  // A terminal has one output, and the runtime refuses a request for two.
  const streams = { tty: on('tty'), stdin: on('stdin'), stdout: on('stdout'), stderr: on('stderr') && !on('tty') };
  if (action === 'attach') return runtime.attach(container.id, streams);
  return runtime.exec(container.id, query.getAll('command'), streams);
}

function upgradeAt(url: URL, { method, headersDistinct }: IncomingMessage): Promise<[IncomingMessage, Duplex, Buffer]> {
  const headers = Object.fromEntries(Object.entries(headersDistinct).filter(([name]) => HANDSHAKE_HEADER.test(name)));
  return new Promise((resolve, reject) => {
    const asking = request(url, { method, headers, agent: false, timeout: ANSWER_TIMEOUT_MS });
    asking.on('error', reject).on('timeout', () => asking.destroy(new Error('the container runtime gave no answer')));
    asking.on('upgrade', (reply, socket, head) => resolve([reply, socket.setTimeout(0), head]));
    asking.on('response', ({ statusCode }) => {
      reject(new Refusal(400, `the container runtime answered this streaming protocol with ${statusCode}`));
      asking.destroy();
    });
    asking.end();
  });
}

/**
 * Joins the client to the runtime's streaming server, as kubelet does, so the two agree on a protocol themselves.
 * kubectl first offers a WebSocket protocol that many runtimes lack. When that is refused, it comes again with SPDY.
 */
export async function joinStream(
  site: Site,
  action: Action,
  pod: PodObject,
  query: URLSearchParams,
  client: IncomingMessage,
): Promise<void> {
  const protocol = client.headers.upgrade;
  if (!protocol) throw new Refusal(400, 'Upgrade request required');
  const container = action === 'portforward' ? undefined : { container: containerName(pod, query) };
  // The program alone, since its arguments may hold a secret.
  const program = action === 'exec' ? { program: query.get('command') ?? '' } : undefined;
  await site.logUse({ action, pod: keyOf(pod), ...container, ...program, protocol });
  const url = await site.withRuntime((runtime) => urlFor(runtime, action, pod, query));
  const [{ headersDistinct }, socket, head] = await upgradeAt(new URL(url), client);
  if (client.socket.destroyed) return void socket.destroy();
  const lines = Object.entries(headersDistinct).flatMap(([name, values = []]) =>
    values.map((one) => `${name}: ${one}`),
  );
  client.socket.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('\r\n')}\r\n\r\n`);
  client.socket.write(head);
  splice(client.socket, socket);
}
