import { setTimeout as sleep } from 'node:timers/promises';
import { type Hub, runHoldfast } from '../../test/support/hub.js';
import { BootingKubelet, Crowd } from '../booting-kubelet.js';
import type { Figure } from '../report/figure.js';
import type { Row, Stage } from '../stage.js';
import type { Subject } from '../subjects/subject.js';

const [FEW, MANY] = [110, 1100];
// Each is a pod that comes, is given an address, becomes ready and goes.
const LIVES = 20;
const CHANGES_PER_LIFE = 4;
const CHANGE_GAP_MS = 25;
// The hub has synced what it sent, and has looked for what pods lack.
const UPKEEP_MS = 1200;

const WORK = { online: 'Boot online', verdict: 'The verdict', change: 'One pod change', offline: 'Boot offline' };
type Figures = Record<keyof typeof WORK, Figure>;

/** How the hub's CPU time grows with the pods on its node. */
export const pods: Row = async (stage) => {
  await stage.world.hold({});
  const crowd = new Crowd(stage.world.cluster);
  const figuresFor = (count: number, few?: Figures) =>
    Object.fromEntries(
      Object.entries(WORK).map(([work, label]) => {
        const atMost = work === 'change' ? 1.5 : 11;
        const targets = few
          ? [{ atMost, of: 'holdfast' as const, in: { figure: few[work], called: `${FEW} pods` } }]
          : [];
        return [work, stage.figure(`${label}, ${count.toLocaleString('en')} pods, CPU`, 'ms', ...targets)];
      }),
    ) as Figures;
  const few = figuresFor(FEW);
  for (const [count, figures] of [
    [FEW, few],
    [MANY, figuresFor(MANY, few)],
  ] as const) {
    await crowd.growTo(count);
    for (let round = 0; round < Math.min(3, stage.samples); round++) {
      await stage.inTurn({ only: ['holdfast'] }, (subject) => measure(stage, subject, crowd, figures));
    }
  }
  await crowd.clear();
};

async function measure({ world }: Stage, subject: Subject, crowd: Crowd, figures: Figures): Promise<void> {
  const hub = subject.program as Hub;
  // The Node condition works out a verdict every 30 s, which has a figure of its own here.
  const args = ['--pod-address=127.0.0.2', '--node-condition=false'];
  const cpuOf = async (work: () => Promise<unknown>, fromStart = false) => {
    const before = fromStart ? 0 : (subject.usage?.cpuMs ?? 0);
    await work();
    await sleep(UPKEEP_MS);
    await subject.usage?.settle();
    return (subject.usage?.cpuMs ?? 0) - before;
  };
  const kubelet = new BootingKubelet(hub, world);
  const boot = async () => {
    kubelet.close();
    await hub.restart({ args });
    return kubelet.boot(crowd);
  };
  try {
    let watch: Awaited<ReturnType<typeof boot>>;
    const bootOnline = async () => {
      watch = await boot();
    };
    figures.online.add(subject, await cpuOf(bootOnline, true));

    const askForVerdict = async () => {
      const { verdict } = JSON.parse((await runHoldfast(['status', '--root-dir', hub.rootDir, '-o', 'json'])).stdout);
      const lost = verdict.findings.filter(({ reason }) => /Cached|CheckFailed|Cache/.test(reason));
      if (verdict.pods < crowd.pods.length || lost.length > 0)
        throw new Error(`The verdict is ${JSON.stringify(lost)}`);
    };
    figures.verdict.add(subject, await cpuOf(askForVerdict));

    const change = async () => {
      for (let life = 0; life < LIVES; life++) {
        const pod = await crowd.add('passing', 'web-0');
        await watch.until(({ object }) => object.metadata.resourceVersion === pod.metadata.resourceVersion);
        await kubelet.askForToken(pod);
        await crowd.report('passing', { conditions: [{ type: 'Ready', status: 'True' }] });
        await crowd.remove('passing');
        await watch.until(({ type }) => type === 'DELETED');
        await sleep(CHANGE_GAP_MS * CHANGES_PER_LIFE);
      }
    };
    figures.change.add(subject, (await cpuOf(change)) / (LIVES * CHANGES_PER_LIFE));

    await subject.link.refuse();
    figures.offline.add(subject, await cpuOf(boot, true));
  } finally {
    kubelet.close();
  }
}
