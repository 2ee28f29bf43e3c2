import type { Caller } from '../client.js';
import type { Figure } from '../report/figure.js';
import type { Row } from '../stage.js';
import { HUBS, type SubjectName } from '../subjects/program.js';

const SERVICES = 2000;
const CHANGES = 200;

/** Bytes count from the subject's start, so a hub pays for its own lists, reviews and probes. */
export const share: Row = async (stage) => {
  const { services, callers } = stage.world;
  await stage.world.hold({ services: SERVICES });
  const follow = (figure: Figure, clients: Caller[], only: SubjectName[]) =>
    stage.inTurn({ rounds: stage.fewSamples, sharing: true, only }, async (subject) => {
      const informers = [];
      for (const caller of clients) informers.push(await subject.informer(caller, services));
      for (const informer of informers) await informer.watch();
      const changes = await services.change(CHANGES);
      for (const informer of informers) await informer.arrivals(changes);
      figure.add(subject, subject.linkBytes / 1000);
    });

  const one = stage.figure('One client on 2,000 Services: link', 'kB');
  const three = stage.figure('Three clients on 2,000 Services: link', 'kB', {
    atMost: 1.1,
    of: 'direct',
    in: { figure: one, called: 'one direct client' },
  });
  await follow(one, [callers.kubelet], ['direct', 'holdfast']);
  await follow(
    three.headline(),
    [callers.kubelet, callers.kubeProxy, callers.coreDns],
    ['direct', 'kubectl-proxy', ...HUBS],
  );
};
