import { setTimeout as sleep } from 'node:timers/promises';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';

const SERVICES = 10_000;
const OUTAGE_MS = 2000;

export const resume: Row = async (stage) => {
  const { services, callers } = stage.world;
  await stage.world.hold({ services: SERVICES });
  const first = stage.figure('First list of 10,000 Services: link', 'kB');
  const target = { atMost: 0.05, of: 'direct', in: { figure: first, called: 'one direct list' } } as const;
  const restart = stage.figure("A client's restart: link", 'kB', target);
  const reconnect = stage.figure('Reconnect after 1% changed: link', 'kB', target);

  await stage.inTurn({ rounds: stage.fewSamples, sharing: true, only: ['direct', ...HUBS] }, async (subject) => {
    let counted = 0;
    const kilobytesSinceLast = async () => {
      await subject.usage?.settle();
      const before = counted;
      counted = subject.linkBytes;
      return (counted - before) / 1000;
    };
    const startClient = async () => {
      const informer = await subject.informer(callers.kubeProxy, services);
      await informer.watch();
      return informer;
    };

    const original = await startClient();
    first.add(subject, await kilobytesSinceLast());

    original.stop();
    const restarted = await startClient();
    restart.add(subject, await kilobytesSinceLast());

    await subject.link.refuse();
    const [changes] = await Promise.all([services.change(SERVICES / 100), sleep(OUTAGE_MS)]);
    await subject.link.up();
    await restarted.arrivals(changes);
    reconnect.add(subject, await kilobytesSinceLast());
  });
};
