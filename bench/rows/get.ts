import type { Client } from '../client.js';
import { NAMESPACE, nameOf } from '../data/templates.js';
import { quantile } from '../report/figure.js';
import type { Row } from '../stage.js';

const OBJECTS = 20;
const WARM_UP_REQUESTS = 1000;
const REQUESTS_PER_SAMPLE = 300;

/** Gets one of the first few EndpointSlices, by turns. */
export async function timeSmallGet(client: Client, turn: number): Promise<number> {
  const name = nameOf(turn % OBJECTS);
  const path = `/apis/discovery.k8s.io/v1/namespaces/${NAMESPACE}/endpointslices/${name}`;
  const { reply, ms } = await client.request(path, 'protobuf');
  if (reply.status !== 200 || !reply.body.includes(name) || reply.object.metadata.name !== name) {
    const { status, headers, text } = reply;
    throw new Error(`GET ${path} got ${status} after ${ms} ms: ${JSON.stringify({ headers, text })}`);
  }
  return ms;
}

export const get: Row = async (stage) => {
  await stage.world.hold({ slices: OBJECTS });
  const time = stage.figure('Small GET: time', 'µs', { atMost: 1, of: 'yurthub' }).headline();
  const cpu = stage.figure('Small GET: CPU', 'µs', { atMost: 1, of: 'yurthub' }).chart();

  await stage.inTurn({}, async (subject) => {
    const client = subject.client(stage.world.callers.plain);
    const getMany = async (count: number) => {
      const times = [];
      for (let request = 0; request < count; request++) {
        times.push(await timeSmallGet(client, request));
      }
      return times;
    };

    const { usage } = subject;
    await getMany(WARM_UP_REQUESTS);
    for (let sample = 0; sample < stage.samples; sample++) {
      const before = usage?.cpuMs ?? 0;
      time.add(subject, quantile(await getMany(REQUESTS_PER_SAMPLE), 0.5) * 1000);
      cpu.add(subject, usage && ((usage.cpuMs - before) * 1000) / REQUESTS_PER_SAMPLE);
    }
  });
};
