import { setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../admin/status.js';
import type { Variables } from '../base/unit-file.js';
import type { Reason } from '../node/verdict/findings.js';
import { type Node, type Running, until } from './node.js';

const NOT_SERVED: readonly Reason[] = [
  'CacheUnavailable',
  'NoCredential',
  'KubeletNotUsingHub',
  'KubeletNotSeen',
  'NodeNotCached',
  'PodsNotCached',
  'ServicesNotCached',
];
/** What ends by itself as kubelet and the pods make their requests. */
const PASSING: readonly Reason[] = [
  ...NOT_SERVED,
  'NotCached',
  'CheckFailed',
  'ReadNotCached',
  'WriteNeedsServer',
  'CniNotSeen',
  'RequestsNotKnown',
];
// For a second after its end, the hub still counts the watch of a kubelet that has been stopped.
const STEADY_MS = 1500;

/** kubelet says that it is healthy, and watches its pods through the hub, which has cached what every boot needs. */
export async function kubeletIsServed({ timeoutMs }: Node, running: Running, flags: Variables): Promise<void> {
  const look = async (): Promise<void> => {
    await running.askKubelet(flags);
    const { verdict, servers } = await running.status();
    const fault = verdict.findings.find(({ reason }) => NOT_SERVED.includes(reason));
    const down = servers.flatMap((server) => (server.state === 'down' ? `${server.url}: ${server.reason}` : []));
    if (fault) throw new Error([fault.message, ...down].join('; '));
  };
  await until(timeoutMs, 'kubelet is not healthy behind the hub', async () => {
    await look();
    await sleep(Math.min(STEADY_MS, timeoutMs / 10));
    await look();
  });
}

/** Gives the verdict once no more of it will pass, or it has stood for a tenth of the time limit. */
export async function settledVerdict({ timeoutMs }: Node, running: Running): Promise<Status> {
  let last: { status: Status; text: string; sinceMs: number } | undefined;
  const look = async (): Promise<Status> => {
    const status = await running.status();
    const text = JSON.stringify(status.verdict);
    last = { status, text, sinceMs: last?.text === text ? last.sinceMs : performance.now() };
    const passing = status.verdict.findings.some(({ reason }) => PASSING.includes(reason));
    if (passing && performance.now() - last.sinceMs < timeoutMs / 10) throw new Error('it is still filling');
    return status;
  };
  return until(timeoutMs, 'the hub has given no verdict', look).catch((error) => last?.status ?? Promise.reject(error));
}
