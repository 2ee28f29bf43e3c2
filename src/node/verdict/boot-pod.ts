import { isTerminating } from '../../kube/deletion.js';
import { Document } from '../../kube/document/document.js';
import { POD } from '../../kube/document/pod-schema.js';
import { type Pod, readPod } from '../../kube/pod.js';
import type { CachedObject } from '../needs.js';
import type { Problem } from './findings.js';

/** What the verdict reads of a pod beyond `Pod`, which the hub keeps in memory. */
export interface BootPod extends Pod {
  readonly labels: ReadonlyMap<string, string>;
  readonly terminating: boolean;
  readonly mountsNetworkStorage: boolean;
}

export function readBootPod({ encoding, item }: CachedObject): BootPod {
  const pod = new Document(POD, encoding, item);
  const volumes = pod.get('spec').get('volumes');
  return {
    ...readPod(encoding, item),
    labels: pod.get('metadata').get('labels'),
    terminating: isTerminating(encoding, item),
    mountsNetworkStorage: volumes.some((volume) => volume.has('nfs') || volume.has('iscsi')),
  };
}

/** What would keep a pod from starting offline, however complete the cache is. */
export function problemsInSpec(pod: BootPod): Problem[] {
  const problems = pod.alwaysPulls.map(
    (name): Problem => ['ImagePullAlways', `container ${name} has imagePullPolicy: Always`],
  );
  for (const driver of pod.csiDrivers) problems.push(['ExternalVolume', `a volume depends on CSI driver ${driver}`]);
  if (pod.mountsNetworkStorage) problems.push(['ExternalVolume', 'a volume depends on an NFS or iSCSI server']);
  return problems;
}
