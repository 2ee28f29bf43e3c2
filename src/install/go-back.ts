import type { Variables } from '../base/unit-file.js';
import { CURRENT, HUB, KUBELET, MANUAL_RELEASE, NETWORK, SOCKET, UNITS, YURTHUB } from './layout.js';
import type { Entries } from './machine/disk.js';
import { type Node, type PodMove, type Running, until } from './node.js';
import { OldCache } from './old-cache.js';
import type { UndoRecord } from './undo-record.js';

/** So that kubelet's drop-in goes before the kubeconfig that it names. */
const inReverse = (entries: Entries): Entries => Object.fromEntries(Object.entries(entries).reverse());

/** Takes the node back to how the record says that it was. It can be cut short anywhere, and run again. */
export async function goBack(node: Node, record: UndoRecord): Promise<void> {
  const { disk } = node;
  const { before } = record;
  const running = node.running(before.settings);
  // Pods that have been moved need the hub until they are back. Any other kubelet needs its old hub first.
  if (before.route === 'direct' && before.kubelet) {
    await restoreKubelet(node, record);
    await movePodsOut(node, running, before.kubeletFlags, { callers: before.callers, keep: before.keepPods });
    if (!before.wanted.includes(KUBELET)) await node.systemd.ctl('stop', KUBELET);
    await record.note({ kubelet: undefined });
  }
  if (before.hub) await restoreHub(node, running, record);
  await restoreKubelet(node, record);

  await new OldCache(disk, running.options).discard();
  for (const folder of before.ownFolders) await disk.remove(folder);
  for (const folder of before.folders.toSorted().reverse()) await disk.removeIfEmpty(folder);
  await record.close();
}

/** At a boot, so that kubelet starts no pod behind a hub that is about to go. It must wait for no other unit. */
export async function goBackBeforeKubelet({ disk, systemd }: Node, record: UndoRecord): Promise<void> {
  const { route, kubelet } = record.before;
  if (route !== 'direct' || !kubelet) return;
  await disk.put(inReverse(kubelet));
  await systemd.ctl('daemon-reload');
  if (!(await systemd.state(KUBELET)).wanted) await record.note({ kubeletIsBack: true });
}

/** kubelet must be working without the hub, or a pod that is stopped would stay so. */
export async function movePodsOut(
  node: Node,
  running: Running,
  kubeletFlags: Variables,
  which: Omit<PodMove, 'direction'>,
): Promise<void> {
  const move: PodMove = { ...which, direction: 'out' };
  const kubeletWorks = () => until(node.timeoutMs, 'kubelet is not healthy', () => running.askKubelet(kubeletFlags));
  // By then, a container that the last kubelet was starting has shown itself.
  if (move.callers?.length) await kubeletWorks();
  const pods = await until(node.timeoutMs, 'the pods cannot be listed', () => running.podsToRestart(move));
  for (const pod of pods) {
    await kubeletWorks();
    node.say(`  Restart ${pod.name}`);
    await running.restartPod(pod, move);
  }
}

export async function removeAddress({ run }: Node, address: string): Promise<void> {
  const shown = await run('ip', '-oneline', 'address', 'show', 'dev', 'lo', 'to', address);
  // The machine's own loopback address stays, even if it was given as the pod address.
  const [, cidr] = /inet6? (?!127\.0\.0\.1\/8|::1\/)(\S+)/.exec(shown) ?? [];
  if (cidr) await run('ip', 'address', 'delete', cidr, 'dev', 'lo');
}

async function restoreKubelet({ disk, systemd, say }: Node, record: UndoRecord): Promise<void> {
  const { kubelet, kubeletIsBack, wanted, route } = record.before;
  if (!kubelet || kubeletIsBack) return;
  say('Put kubelet back');
  await disk.put(inReverse(kubelet));
  await systemd.ctl('daemon-reload');
  await systemd.ctl(route === 'direct' || wanted.includes(KUBELET) ? 'restart' : 'stop', KUBELET);
  await record.note({ kubeletIsBack: true });
}

async function restoreHub(node: Node, running: Running, record: UndoRecord): Promise<void> {
  const { disk, systemd } = node;
  const { hub = {}, wanted, address, yurtHub, podsOfCache, route } = record.before;
  const hadHub = wanted.includes(HUB);
  node.say(hadHub ? 'Put the earlier hub back' : 'Remove the hub');
  const keepsSocket = wanted.includes(SOCKET) && !(`${UNITS}/${SOCKET}` in hub) && !podsOfCache;
  if (!keepsSocket) await systemd.stop(SOCKET, HUB);
  if (!wanted.includes(NETWORK)) await systemd.stop(NETWORK);
  // The link may be why the install failed, and a stale condition does no harm.
  if (route !== 'hub') await running.unmarkNode().catch(() => {});
  if (podsOfCache) await new OldCache(disk, running.options).putBack(podsOfCache);

  // Once the manual release is back in its place, the link that stood there has gone.
  const { [CURRENT]: current, ...others } = hub;
  await disk.put(current === undefined || disk.isFolder(CURRENT) ? others : hub);
  if (disk.has(MANUAL_RELEASE) && !disk.has(CURRENT)) await disk.move(MANUAL_RELEASE, CURRENT);
  if (address) await removeAddress(node, address);
  await systemd.ctl('daemon-reload');
  await systemd.forget(HUB, SOCKET, NETWORK);

  // A hub that was failing before must not keep the record open, or no release could be installed to mend it.
  if (hadHub) await systemd.ctl('restart', HUB).catch(({ message }: Error) => node.say(`  ${message}`));
  if (yurtHub?.enabled) await systemd.ctl('enable', YURTHUB);
  if (yurtHub?.service) await systemd.ctl('start', YURTHUB);
}
