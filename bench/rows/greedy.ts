import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { ACCEPT, Client } from '../../test/support/client.js';
import { createFood } from '../../test/support/greedy-pod.js';
import { reading } from '../../test/support/real/edge.js';
import { BootingKubelet, Crowd } from '../booting-kubelet.js';
import { type Figure, quantile } from '../report/figure.js';
import type { Row } from '../stage.js';
import type { Subject } from '../subjects/subject.js';

const PODS = 110;
const MEGABYTES = 12;
// Together they are as many requests as one identity may have open.
const APPETITE = { lists: 190, gets: 150, tables: 30, watches: 150 };
const WINDOW_MS = 6000;
const WARM_UP_MS = 1500;
const GAP_MS = 10;

/** What kubelet notices of the greediest pod that the limits allow, and how much memory the hub takes meanwhile. */
export const greedy: Row = async (stage) => {
  const { world } = stage;
  const { cluster } = world;
  await world.hold({});
  const crowd = new Crowd(cluster);
  await crowd.growTo(PODS);
  const food = { path: await createFood(cluster, MEGABYTES), count: MEGABYTES };
  const token = await cluster.serviceAccountToken('kube-system', 'greedy', [reading('', 'configmaps')]);
  const [online, offline] = ['online', 'offline'].map((link) => {
    const alone = stage.figure(`kubelet's p99 ${link}, alone`, 'ms');
    const against = { atMost: 2, of: 'holdfast', in: { figure: alone, called: 'alone' } } as const;
    return { alone, beside: stage.figure(`kubelet's p99 ${link}, beside a greedy pod`, 'ms', against) };
  });
  const missed = stage.figure('Lease renewals missed beside it', 'renewals', { atMost: 0 });
  const served = stage.figure('Sent to that pod', 'MB');
  const peak = stage.figure('Peak memory beside it', 'MiB', { atMost: 192 });

  const measure = async (subject: Subject) => {
    const { url, ca } = subject.program;
    const kubelet = new BootingKubelet(subject.program, world);
    const totals = { missed: 0, bytes: 0 };
    const p99 = async (renews: boolean) => {
      const times: number[] = [];
      for (let at = 0, end = performance.now() + WINDOW_MS; performance.now() < end; at++) {
        const pod = crowd.pods[at % PODS];
        const startedMs = performance.now();
        if (at % 3 === 0) await kubelet.askForToken(pod);
        else if (at % 3 === 1 || !renews) await kubelet.listConfigMap(pod);
        else if (!(await kubelet.renewLease())) totals.missed++;
        times.push(performance.now() - startedMs);
        await sleep(GAP_MS);
      }
      await kubelet.listPods();
      return quantile(times, 0.99);
    };
    const compare = async ({ alone, beside }: Record<string, Figure>, isOnline: boolean) => {
      const pod = fork(new URL('../greedy-process.ts', import.meta.url));
      try {
        await once(pod, 'message');
        alone.add(subject, await p99(isOnline));
        // Offline, only what it has asked for before keeps the hub busy.
        pod.send({ options: { url, ca, token }, food: { ...food, repeats: !isOnline }, appetite: APPETITE });
        await sleep(WARM_UP_MS);
        beside.add(subject, await p99(isOnline));
        pod.send('stop');
        totals.bytes += (await once(pod, 'message'))[0].bytes;
      } finally {
        pod.kill();
      }
      await subject.usage?.settle();
    };
    const modest = new Client({ url, ca, token });
    try {
      await kubelet.boot(crowd);
      await compare(online, true);
      for (const accept of [ACCEPT.protobuf, ACCEPT.json]) await modest.get(food.path, { accept });
      await subject.usage?.settle();
      await subject.link.refuse();
      await compare(offline, false);
    } finally {
      kubelet.close();
      modest.close();
    }
    missed.add(subject, totals.missed);
    served.add(subject, totals.bytes / 1e6);
    peak.add(subject, subject.usage?.peakResidentMiB);
  };
  for (let round = 0; round < Math.min(3, stage.samples); round++) await stage.inTurn({ only: ['holdfast'] }, measure);
  await cluster.request('DELETE', food.path);
  await crowd.clear();
};
