import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { dirname, join } from 'node:path';
import { isMissing } from '../base/files.js';
import { queryFlag } from '../kube/request.js';
import { Refusal } from '../kube/status.js';
import type { Container, ContainerRuntime } from '../node/machine/container-runtime.js';
import { containerName, findPod } from './containers.js';
import { type LogOptions, readLog } from './log-file.js';
import { keyOf, type PodObject } from './objects.js';
import { hasFinished } from './pod-summary.js';
import type { Site } from './site.js';

function count(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (text !== null && !/^\d+$/.test(text)) throw new Refusal(400, `${name} must be a whole number, 0 or more`);
  return text === null ? undefined : Number(text);
}

function optionsOf(query: URLSearchParams): LogOptions {
  const [seconds, time] = [count(query, 'sinceSeconds'), query.get('sinceTime')];
  const sinceMs = time ? Date.parse(time) : seconds && Date.now() - seconds * 1000;
  if (Number.isNaN(sinceMs)) throw new Refusal(400, 'sinceTime must be written as in RFC 3339');
  return { tailLines: count(query, 'tailLines'), sinceMs, timestamps: queryFlag(query, 'timestamps') ?? false };
}

/** While a container waits to be restarted, its last run is the previous one too, as it is for kubelet. */
function previousLog(pod: PodObject, latest: Container, logPath: string): string {
  const status = pod.status?.initContainerStatuses?.find(({ name }) => name === latest.name);
  const isOver = hasFinished(pod) || status?.state?.terminated?.exitCode === 0;
  // kubelet names each log after its attempt. The file may outlast its container.
  return latest.state === 'exited' && !isOver ? logPath : join(dirname(logPath), `${latest.attempt - 1}.log`);
}

async function* logOf(runtime: ContainerRuntime, pod: PodObject, query: URLSearchParams, signal: AbortSignal) {
  const name = containerName(pod, query);
  const what = `container "${name}" in pod "${pod.metadata.name}"`;
  const latest = (await findPod(runtime, pod)).containers.find((one) => one.name === name);
  if (!latest) throw new Refusal(400, `${what} is waiting to start, or has been cleaned up`);
  const { logPath } = await runtime.containerStatus(latest.id);
  const previous = queryFlag(query, 'previous');
  const path = previous ? previousLog(pod, latest, logPath) : logPath;
  if (await isMissing(path)) {
    throw new Refusal(400, previous ? `previous terminated ${what} not found` : `${what} has no log yet`);
  }
  const mayPrint = async (): Promise<boolean> =>
    (await findPod(runtime, pod)).containers.some(({ id, state }) => id === latest.id && state !== 'exited');
  const follow = queryFlag(query, 'follow') && !previous ? mayPrint : undefined;
  const options = { ...optionsOf(query), follow, signal };
  // The client waits for the headers, also when the log is quiet.
  yield Buffer.alloc(0);
  yield* readLog(path, options);
}

/** `kubectl logs`. */
export async function sendLog(
  site: Site,
  pod: PodObject,
  query: URLSearchParams,
  response: ServerResponse,
  signal: AbortSignal,
): Promise<void> {
  let left = count(query, 'limitBytes') ?? Number.POSITIVE_INFINITY;
  await site.logUse({ action: 'logs', pod: keyOf(pod), container: containerName(pod, query) });
  await site.withRuntime(async (runtime) => {
    for await (const text of logOf(runtime, pod, query, signal)) {
      if (!response.headersSent) response.writeHead(200, { 'content-type': 'text/plain' }).flushHeaders();
      if (!response.write(text.subarray(0, left))) await once(response, 'drain', { signal });
      left -= text.length;
      if (left <= 0) break;
    }
  });
  response.end();
}
