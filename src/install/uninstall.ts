import { dirname, join } from 'node:path';
import { InputError } from '../base/input-error.js';
import { movePodsOut, removeAddress } from './go-back.js';
import { dismissGuard } from './guard.js';
import { finishUndoing } from './install.js';
import * as layout from './layout.js';
import { type Node, type Running, until } from './node.js';
import { hubUnit } from './plan/hub-files.js';
import { KubeletUnit } from './plan/kubelet-unit.js';
import { clearRootDir, ownPathsIn } from './root-dir.js';

const { HUB, KUBELET, NETWORK, SOCKET, UNITS } = layout;
const KUBELET_DROP_INS = [layout.KUBELET_COMMAND_DROP_IN, layout.KUBELET_DROP_IN];

export interface Removal {
  readonly keepPods: readonly string[];
  readonly dryRun: boolean;
}

/** The node works after each step, and a second run takes up where the first was cut short. */
export async function uninstall(node: Node, { keepPods: keep, dryRun }: Removal): Promise<void> {
  const { disk, systemd, say } = node;
  if (!dryRun) await finishUndoing(node);
  // kubelet will have only the address in its kubeconfig, so that is the one that must answer.
  const settings = { ...hubUnit(disk).variables, HOLDFAST_SERVER_ADDR: '' };
  const running = disk.has(layout.HUB_UNIT) ? node.running(settings) : undefined;
  const { paths } = await systemd.state(KUBELET);
  const kubelet = paths.length > 0 ? new KubeletUnit(paths, disk.read) : undefined;
  if (kubelet?.flags.kubeconfig === layout.KUBELET_KUBECONFIG) {
    throw new InputError(`${KUBELET} itself names ${layout.KUBELET_KUBECONFIG}; give it the node's own kubeconfig`);
  }
  // After `kubeadm reset` there is no cluster to go back to.
  const member = kubelet && running && disk.has(running.options.kubeconfig) ? running : undefined;
  if (member) say(await member.checkCluster());
  const callers = (await member?.podsToRestart({ direction: 'out', keep })) ?? [];
  const files = filesOf(running);
  if (dryRun) {
    say('Nothing is changed. These would be the steps:');
    for (const { name } of callers) say(`  Restart ${name}`);
    const cache = running ? ownPathsIn(running.options.rootDir) : [];
    for (const path of [...KUBELET_DROP_INS, ...cache, ...files]) if (disk.has(path)) say(`  Remove ${path}`);
    return;
  }

  // The kubeconfig stays until kubelet has been restarted, and so tells a second run whether it has been.
  if (kubelet && [...KUBELET_DROP_INS, layout.KUBELET_KUBECONFIG].some((path) => disk.has(path))) {
    say('Point kubelet at the API server');
    for (const path of KUBELET_DROP_INS) await disk.remove(path);
    await systemd.ctl('daemon-reload');
    await systemd.ctl('try-restart', KUBELET);
    if (member && (await systemd.state(KUBELET)).wanted) {
      await until(node.timeoutMs, 'kubelet is not healthy', () => member.askKubelet(kubelet.flags));
    }
    await disk.remove(layout.KUBELET_KUBECONFIG);
  }
  if (member && kubelet) {
    say('Look for pods that call the hub');
    await movePodsOut(node, member, kubelet.flags, { callers: callers.map(({ uid }) => uid), keep });
  }

  say('Remove the hub');
  await systemd.stop(SOCKET, HUB, NETWORK);
  await member
    ?.unmarkNode()
    .catch(({ message }: Error) => say(`  The Node may keep the hub's condition and annotations: ${message}`));
  if (running?.options.podAddress) await removeAddress(node, running.options.podAddress);
  if (running) await clearRootDir(disk, running.options.rootDir);
  for (const path of [...KUBELET_DROP_INS, ...files]) await disk.remove(path);
  for (const folder of [dirname(layout.KUBELET_DROP_IN), dirname(layout.YURTHUB_CERTIFICATE)]) {
    await disk.removeIfEmpty(folder);
  }
  await dismissGuard(node);
  await systemd.forget(HUB, SOCKET, NETWORK);
}

/** The settings go late, and the command last, so that a second run can find the rest. */
function filesOf(running: Running | undefined): string[] {
  const { kubeletRootDir = '/var/lib/kubelet' } = running?.options ?? {};
  return [
    layout.KUBELET_KUBECONFIG,
    ...[HUB, NETWORK].map(layout.enabling),
    ...layout.stateFolders(kubeletRootDir),
    layout.YURTHUB_CERTIFICATE,
    ...[SOCKET, NETWORK, HUB].flatMap((unit) => [join(UNITS, unit), join(UNITS, `${unit}.d`)]),
    layout.SETTINGS,
    layout.INSTALLER_STAGE,
    layout.COMMAND,
    layout.CURRENT,
    layout.RELEASES,
  ];
}
