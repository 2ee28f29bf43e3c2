import { hostname } from 'node:os';
import { InputError } from '../../base/input-error.js';
import type { Variables } from '../../base/unit-file.js';
import { HUB, HUB_UNIT, KUBELET, KUBELET_KUBECONFIG, NETWORK, SOCKET } from '../layout.js';
import type { Entries } from '../machine/disk.js';
import type { Release } from '../machine/release.js';
import type { Joining, Node } from '../node.js';
import { hubFiles, hubUnit, PROXY_VARIABLES } from './hub-files.js';
import { KubeletUnit } from './kubelet-unit.js';
import { YurtHub } from './yurthub.js';

export interface Wishes {
  readonly release: Release;
  readonly set: Variables;
  readonly keepPods: readonly string[];
  readonly joining?: Joining | undefined;
}

/** Where kubelet gets its pods before the install. */
export type Route = 'unjoined' | 'direct' | 'yurthub' | 'hub';

export interface Plan extends Wishes {
  readonly route: Route;
  /** The folder that the release will run from. It exists only if that release is in use already. */
  readonly home: string;
  readonly settings: Variables;
  /** Those of the hub that is installed now, if any. */
  readonly earlier: Variables | undefined;
  /** Both hold only the files that must change. */
  readonly hubFiles: Entries;
  readonly kubeletFiles: Entries;
  readonly kubeletFlags: Variables;
  /** kubelet's own idea of it, for a node that has yet to join. */
  readonly nodeName: string;
  readonly yurtHub: YurtHub | undefined;
  /** The units that run now, or that systemd keeps trying to start. */
  readonly wanted: readonly string[];
}

/** Looks at the node, and changes nothing. */
export async function makePlan(node: Node, wishes: Wishes): Promise<Plan> {
  const { disk, systemd } = node;
  const { paths } = await systemd.state(KUBELET);
  const yurtHub = await YurtHub.on(node);
  const present = new KubeletUnit(paths, disk.read);
  const withoutYurtHub = yurtHub?.kubeletFiles(present) ?? {};
  const kubelet = new KubeletUnit(paths, disk.readAfter(withoutYurtHub));
  const { flags } = kubelet;
  const earlier = disk.has(HUB_UNIT) ? hubUnit(disk).variables : undefined;

  const own = flags.kubeconfig === KUBELET_KUBECONFIG ? earlier?.HOLDFAST_KUBECONFIG : flags.kubeconfig;
  if (!own) throw new InputError(`${KUBELET} does not give kubelet a --kubeconfig for the API server; add one to it`);
  const proxies = Object.entries(kubelet.variables).filter(([name]) => PROXY_VARIABLES.includes(name));
  const { files, settings } = await hubFiles(node, wishes.release, {
    kubelet: { ...flags, kubeconfig: own },
    inherited: { ...Object.fromEntries(proxies), ...yurtHub?.settings },
    given: wishes.set,
  });
  const { options } = node.running(settings);
  const kubeconfig = options.kubeconfig;
  const joined = disk.has(kubeconfig);
  if (!joined && !wishes.joining) {
    throw new InputError(`there is no ${kubeconfig}, so this node has not joined a cluster; join it, or use --join`);
  }

  const behindHub = earlier && present.kubeconfig === KUBELET_KUBECONFIG;
  const shipped = await wishes.release.shipped('20-holdfast.conf');
  const dropIns = kubelet.dropIns(kubelet.withClusterDns(shipped, settings.HOLDFAST_CLUSTER_DNS));
  return {
    ...{ ...wishes, settings, earlier, yurtHub },
    route: !joined ? 'unjoined' : yurtHub ? 'yurthub' : behindHub ? 'hub' : 'direct',
    home: await wishes.release.homeOn(disk),
    hubFiles: disk.differing({ ...yurtHub?.hubFiles(kubeconfig, options.kubeletCertDir), ...files }),
    kubeletFiles: disk.differing({ ...dropIns, ...withoutYurtHub }),
    kubeletFlags: flags,
    nodeName: options.nodeName ?? (flags['hostname-override'] || hostname()).trim().toLowerCase(),
    wanted: await systemd.wantedOf([KUBELET, HUB, SOCKET, NETWORK]),
  };
}
