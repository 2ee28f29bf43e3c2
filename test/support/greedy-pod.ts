import { createHash } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { ACCEPT, type Client, type RequestOptions } from './client.js';
import type { ClusterClient } from './real/cluster-client.js';

const RETRY_MS = 1000;

/** How many of each kind of request the pod keeps open. */
export interface Appetite {
  /** Of all the large ConfigMaps, each time with a new selector. */
  lists?: number;
  /** Of one of them. */
  gets?: number;
  /** Of all of them, with the objects. */
  tables?: number;
  watches?: number;
}

/** Makes ConfigMaps of 1 MB that neither gzip nor the disk can shrink much. Returns their collection's path. */
export async function createFood(cluster: ClusterClient, count: number): Promise<string> {
  const path = `/api/v1/namespaces/${await cluster.createNamespace('food')}/configmaps`;
  const noise = (at: number) => createHash('shake128', { outputLength: 750_000 }).update(`${at}`).digest('base64');
  for (let at = 0; at < count; at++)
    await cluster.request('POST', path, { metadata: { name: `c${at}` }, data: { a: noise(at) } });
  return path;
}

/** A badly written pod, which asks again as soon as it has an answer. It goes on until `signal`. */
export async function beGreedy(
  client: Client,
  food: { path: string; count: number; repeats?: boolean },
  { lists = 0, gets = 0, tables = 0, watches = 0 }: Appetite,
  signal: AbortSignal,
): Promise<{ replies: number; bytes: number }> {
  const got = { replies: 0, bytes: 0 };
  let asked = 0;
  const selector = () => `labelSelector=${food.repeats ? '' : `!l${process.pid}-${Date.now()}-${asked++}`}`;
  const repeat = async (path: () => string, options: RequestOptions = {}) => {
    while (!signal.aborted) {
      let status = 0;
      try {
        const reply = await client.open(path(), options);
        for await (const chunk of reply.body) got.bytes += chunk.length;
        status = reply.status;
      } catch {
        // The hub was killed, or cut this reply off.
      }
      if (status === 200) got.replies++;
      else await sleep(RETRY_MS, undefined, { signal }).catch(() => {});
    }
  };
  const times = (length: number, work: () => Promise<void>) => Array.from({ length }, work);
  setMaxListeners(0, signal);
  signal.addEventListener('abort', () => client.close());
  await Promise.all([
    ...times(watches, () => repeat(() => `${food.path}?watch=true&resourceVersion=0&labelSelector=none`)),
    ...times(lists, () => repeat(() => `${food.path}?resourceVersion=0&${selector()}`, { accept: ACCEPT.protobuf })),
    ...times(gets, () => repeat(() => `${food.path}/c${asked++ % food.count}`)),
    ...times(tables, () => repeat(() => `${food.path}?includeObject=Object&${selector()}`, { accept: ACCEPT.table })),
  ]);
  return got;
}
