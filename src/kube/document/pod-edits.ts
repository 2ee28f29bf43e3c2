import type { Encoding } from '../codec.js';
import { CONTAINER_STATUS, type ContainerStatus, POD_STATUS, type PodStatus } from '../pod-status.js';
import { Document, type Schema } from './document.js';
import { int, message, time } from './fields.js';

const POD = {
  metadata: message(1, { deletionTimestamp: time(9), deletionGracePeriodSeconds: int(10) }),
  status: message(3, POD_STATUS),
};
// Other conditions, such as a readiness gate's, are the cluster's, and nothing could set them again offline.
const OF_ONE_RUN = ['PodReadyToStartContainers', 'Initialized', 'ContainersReady', 'Ready', 'DisruptionTarget'];

/** As much of a status as tells kubelet how far a pod has come. */
export type Progress = Pick<PodStatus, 'phase' | 'startTime' | 'initContainerStatuses' | 'containerStatuses'>;

export const NOT_STARTED: Progress = { phase: 'Pending' };

/** How the pods that kubelet is shown differ from the cluster's. Pods are named by uid. */
export interface PodEdits {
  /** Left out of its pod list. */
  readonly hidden: ReadonlySet<string>;
  /** In the list with this status. A get still shows the cluster's, from which kubelet works out its patch. */
  readonly progress: ReadonlyMap<string, Progress>;
  /** In the list, though the cluster has ended or deleted them. */
  readonly added: ReadonlyMap<string, { readonly encoding: Encoding; readonly item: Buffer }>;
  /** Not found by a get, so that kubelet reports nothing about them. */
  readonly silenced: ReadonlySet<string>;
}

/** Replaces what kubelet has said of the pod's run. Its resource claims, and fields that are not known here, stay. */
export function withProgress(encoding: Encoding, item: Buffer, progress: Progress): Buffer {
  const containers = (all: readonly ContainerStatus[] | undefined) =>
    all?.map((one) => filled(new Document(CONTAINER_STATUS, encoding), one));
  return new Document(POD, encoding, item).update('status', (status) =>
    status.with({
      phase: progress.phase,
      startTime: progress.startTime,
      initContainerStatuses: containers(progress.initContainerStatuses),
      containerStatuses: containers(progress.containerStatuses),
      conditions: status.get('conditions').filter((one) => !OF_ONE_RUN.includes(one.get('type'))),
      ...{ reason: undefined, message: undefined, podIP: undefined, podIPs: undefined },
    }),
  ).bytes;
}

/** The pod as it was when it had just been bound to its node. */
export function asNew(encoding: Encoding, item: Buffer): Buffer {
  const pod = new Document(POD, encoding, withProgress(encoding, item, NOT_STARTED));
  const undeleted = { deletionTimestamp: undefined, deletionGracePeriodSeconds: undefined };
  return pod.update('metadata', (meta) => meta.with(undeleted)).bytes;
}

function filled<S extends Schema>(empty: Document<S>, json: object): Document<S> {
  let document: Document<Schema> = empty;
  for (const [name, value] of Object.entries(json)) {
    if (value === null || !document.names.includes(name)) continue;
    document = document.update(name, (zero) => (zero instanceof Document ? filled(zero, value) : value));
  }
  return document as Document<S>;
}
