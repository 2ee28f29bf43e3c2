import { dirname, join, relative } from 'node:path';
import type { Status } from '../admin/status.js';
import { InputError } from '../base/input-error.js';
import { goBack } from './go-back.js';
import { dismissGuard, postGuard } from './guard.js';
import { joinNode } from './join.js';
import {
  CURRENT,
  GUARD,
  HUB,
  KUBELET,
  KUBELET_KUBECONFIG,
  MANUAL_RELEASE,
  NETWORK,
  SOCKET,
  stateFolders,
  UNITS,
  YURTHUB,
} from './layout.js';
import { file } from './machine/disk.js';
import { type Node, type PodMove, type PodRestart, type Running, until } from './node.js';
import { OldCache } from './old-cache.js';
import { check } from './plan/checks.js';
import { makePlan, type Plan, type Wishes } from './plan/plan.js';
import { pathsTakenIn } from './root-dir.js';
import { UndoRecord } from './undo-record.js';
import { kubeletIsServed, settledVerdict } from './waits.js';

interface Step {
  readonly title: string;
  /** The unit whose log may say why it failed. */
  readonly unit?: string;
  run(record: UndoRecord): Promise<unknown>;
}

/** Puts the node behind this release's hub, or leaves it as it was. The caller holds the lock. */
export async function install(node: Node, wishes: Wishes): Promise<Status> {
  await finishUndoing(node);
  const installation = await Installation.planned(node, wishes);
  return installation.run();
}

export async function rehearse(node: Node, wishes: Wishes): Promise<void> {
  if (UndoRecord.on(node.disk))
    throw new InputError('an install is under way, or has yet to be undone; try again later');
  await (await Installation.planned(node, wishes)).describe();
}

/** For a command that got the lock before the guard did. */
export async function finishUndoing(node: Node): Promise<void> {
  const record = UndoRecord.on(node.disk);
  if (!record) return;
  node.say('Undo an earlier install, which did not finish');
  await goBack(node, record);
  await dismissGuard(node);
}

class Installation {
  readonly #running: Running;
  readonly #cache: OldCache;
  readonly #move: PodMove;
  readonly #isNew: boolean;
  #callers: PodRestart[] = [];

  private constructor(
    private readonly node: Node,
    private readonly plan: Plan,
  ) {
    this.#running = node.running(plan.settings);
    this.#cache = new OldCache(node.disk, this.#running.options);
    this.#move = { direction: 'in', earlier: plan.earlier, keep: plan.keepPods };
    this.#isNew = !node.disk.has(plan.home);
  }

  static async planned(node: Node, wishes: Wishes): Promise<Installation> {
    node.say('Check the node');
    const plan = await makePlan(node, wishes);
    await check(node, plan);
    const installation = new Installation(node, plan);
    // A pod that calls now and then has two chances to be seen.
    if (plan.route === 'direct') installation.#callers = await installation.#podsToRestart();
    return installation;
  }

  async describe(): Promise<void> {
    const { node, plan } = this;
    node.say('Nothing is changed. These would be the steps:');
    for (const { title } of this.#steps()) node.say(`  ${title}`);
    for (const [path, entry] of Object.entries({ ...plan.hubFiles, ...plan.kubeletFiles })) {
      node.say(`  ${entry ? 'Write' : 'Remove'} ${path}`);
    }
    for (const { name } of await this.#podsToRestart()) node.say(`  Restart ${name}`);
  }

  async run(): Promise<Status> {
    const { node, plan } = this;
    const record = await this.#newRecord();
    let step: Step | undefined;
    let status: Status;
    try {
      await postGuard(node, plan.home);
      for (step of this.#steps()) {
        node.say(step.title);
        await step.run(record);
      }
      node.say('Wait for the cache');
      status = await settledVerdict(node, this.#running);
    } catch (error) {
      throw await this.#failed(error as Error, step?.unit);
    }
    await record.close();
    await this.#cache.discard();
    await dismissGuard(node);
    return status;
  }

  async #failed({ message }: Error, unit: string | undefined): Promise<InputError> {
    const { node } = this;
    node.say(`Failed: ${message}`);
    for (const line of unit ? await node.systemd.lastWords(unit) : []) node.say(`  ${unit}: ${line}`);
    try {
      const record = UndoRecord.on(node.disk);
      if (record) await goBack(node, record);
      await dismissGuard(node);
      return new InputError(`${message}. The node is as it was`);
    } catch (error) {
      return new InputError(
        `${message}. Going back has failed too (${(error as Error).message}); ${GUARD} keeps trying`,
      );
    }
  }

  async #newRecord(): Promise<UndoRecord> {
    const { disk, run } = this.node;
    const { route, settings, kubeletFlags, wanted, keepPods } = this.plan;
    const { rootDir, kubeletRootDir, kubeletCertDir, podAddress } = this.#running.options;
    const own = [rootDir, ...stateFolders(kubeletRootDir), ...(route === 'unjoined' ? [kubeletCertDir] : [])];
    if (!this.plan.earlier) own.push(...pathsTakenIn(rootDir));
    const hasAddress = !podAddress || (await run('ip', '-oneline', 'address', 'show', 'dev', 'lo', 'to', podAddress));
    return new UndoRecord(disk, {
      ...{ route, settings, kubeletFlags, wanted, keepPods, callers: [] },
      ownFolders: own.filter((folder) => !disk.has(folder)),
      folders: own.flatMap((folder) => disk.missingFolders(folder)),
      address: hasAddress ? undefined : podAddress,
    });
  }

  #steps(): Step[] {
    const { node, plan } = this;
    const { release, home, route, joining, wanted, hubFiles } = plan;
    const restartsHub = this.#isNew || Object.keys(hubFiles).length > 0 || !wanted.includes(HUB);
    const hub =
      route === 'yurthub'
        ? 'Start the hub in place of YurtHub'
        : `${wanted.includes(HUB) ? 'Restart' : 'Start'} the hub`;
    const steps: (Step | false | undefined)[] = [
      this.#isNew && {
        title: `Copy release ${release.version} to ${home}`,
        run: () => release.copyTo(node.disk, home),
      },
      route === 'unjoined' &&
        joining && { title: `Join as ${plan.nodeName}`, run: (record) => joinNode(node, plan, joining, record) },
      restartsHub && { title: hub, unit: HUB, run: (record) => this.#startHub(record) },
      {
        title: route === 'hub' ? 'Wait for kubelet behind the hub' : 'Move kubelet behind the hub',
        unit: KUBELET,
        run: (record) => this.#moveKubelet(record),
      },
      { title: 'Look for pods that call the API past the hub', run: (record) => this.#restartPods(record) },
    ];
    return steps.filter((step) => !!step);
  }

  async #startHub(record: UndoRecord): Promise<void> {
    const { disk, systemd } = this.node;
    const { hubFiles, home, wanted } = this.plan;
    await record.change('hub', hubFiles);
    // It could not be tried before it was there.
    if (this.#running.options.kubeconfig in hubFiles) this.node.say(await this.#running.checkCluster());
    if (disk.isFolder(CURRENT)) await disk.move(CURRENT, MANUAL_RELEASE);
    await record.change('hub', { [CURRENT]: { link: relative(dirname(CURRENT), home) } });
    await systemd.ctl('daemon-reload');
    await this.#stopYurtHub(record);

    const convertsCache = this.#cache.willBeConverted;
    // While systemd holds the sockets, clients wait there. It cannot bind new ones until the old hub has let go.
    if (convertsCache || join(UNITS, SOCKET) in hubFiles || !wanted.includes(SOCKET)) await systemd.stop(SOCKET, HUB);
    if (convertsCache) await record.note({ podsOfCache: await this.#cache.setAside() });
    await systemd.ctl('restart', HUB);
    // Not a restart, which would take the stand-in route from a node that is offline.
    await systemd.ctl('start', NETWORK);
  }

  async #stopYurtHub(record: UndoRecord): Promise<void> {
    const { node, plan } = this;
    if (!plan.yurtHub) return;
    const { manifest, enabled } = plan.yurtHub;
    await record.note({ yurtHub: { service: !manifest, enabled } });
    if (manifest) await record.change('hub', { [manifest]: null });
    else await node.systemd.ctl('disable', '--now', YURTHUB);
    await until(node.timeoutMs, 'YurtHub has not stopped', () => this.#running.checkPorts());
  }

  async #moveKubelet(record: UndoRecord): Promise<void> {
    const { node, plan } = this;
    // The kubeconfig is whole, and on the disk, before the drop-in that names it.
    const kubeconfig = file(await this.#running.kubeletKubeconfig(), 0o600);
    const files = node.disk.differing({ [KUBELET_KUBECONFIG]: kubeconfig, ...plan.kubeletFiles });
    if (Object.keys(files).length > 0 || !plan.wanted.includes(KUBELET)) {
      await record.change('kubelet', files);
      await node.systemd.ctl('daemon-reload');
      await node.systemd.ctl('restart', KUBELET);
    }
    await kubeletIsServed(node, this.#running, plan.kubeletFlags);
  }

  async #restartPods(record: UndoRecord): Promise<void> {
    const pods = await this.#podsToRestart();
    if (pods.length > 0) await record.note({ callers: pods.map(({ uid }) => uid) });
    for (const pod of pods) {
      this.node.say(`  Restart ${pod.name}`);
      await this.#running.restartPod(pod, this.#move);
    }
  }

  /** YurtHub's pods call the hub's address already. Offline no pod is touched, since it might not come back. */
  async #podsToRestart(): Promise<PodRestart[]> {
    const { route } = this.plan;
    if (route === 'unjoined' || route === 'yurthub') return [];
    const find = () => this.#running.podsToRestart({ ...this.#move, callers: this.#callers.map(({ uid }) => uid) });
    if (route === 'direct') return find();
    return this.#running
      .status()
      .then(({ online }) => (online ? find() : []))
      .catch(() => []);
  }
}
