import type { Encoding } from './codec.js';
import { asJson } from './document/as-json.js';
import { Document } from './document/document.js';
import { bool, int, message, repeated, string, time } from './document/fields.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.

const STATE = {
  waiting: message(1, { reason: string(1), message: string(2) }),
  running: message(2, { startedAt: time(1) }),
  terminated: message(3, {
    exitCode: int(1),
    signal: int(2),
    reason: string(3),
    message: string(4),
    startedAt: time(5),
    finishedAt: time(6),
    containerID: string(7),
  }),
};

export const CONTAINER_STATUS = {
  name: string(1),
  state: message(2, STATE),
  lastState: message(3, STATE),
  ready: bool(4),
  restartCount: int(5),
  image: string(6),
  imageID: string(7),
  containerID: string(8),
  started: bool(9),
};

const CONDITION = {
  type: string(1),
  status: string(2),
  lastTransitionTime: time(4),
  reason: string(5),
  message: string(6),
};

export const POD_STATUS = {
  phase: string(1),
  conditions: repeated(message(2, CONDITION)),
  message: string(3),
  reason: string(4),
  hostIP: string(5),
  podIP: string(6),
  startTime: time(7),
  containerStatuses: repeated(message(8, CONTAINER_STATUS)),
  qosClass: string(9),
  initContainerStatuses: repeated(message(10, CONTAINER_STATUS)),
  podIPs: repeated(message(12, { ip: string(1) })),
  ephemeralContainerStatuses: repeated(message(13, CONTAINER_STATUS)),
  hostIPs: repeated(message(16, { ip: string(1) })),
};

// Go writes these to JSON even when they are zero.
const ALWAYS_WRITTEN = ['exitCode', 'ready', 'restartCount', 'started', 'image', 'imageID'];

export interface ContainerState {
  readonly waiting?: { readonly reason?: string; readonly message?: string };
  readonly running?: { readonly startedAt?: string };
  readonly terminated?: {
    readonly exitCode: number;
    readonly signal?: number;
    readonly reason?: string;
    readonly message?: string;
    readonly startedAt?: string;
    readonly finishedAt?: string;
    readonly containerID?: string;
  };
}

export interface ContainerStatus {
  readonly name: string;
  readonly state?: ContainerState;
  readonly lastState?: ContainerState;
  readonly ready: boolean;
  readonly restartCount: number;
  readonly image?: string;
  readonly imageID?: string;
  readonly containerID?: string;
  readonly started?: boolean;
}

export interface PodCondition {
  readonly type: string;
  readonly status?: string;
  readonly lastTransitionTime?: string;
  readonly reason?: string;
  readonly message?: string;
}

/** A pod's status as it stands in JSON. It may have more fields than these. */
export interface PodStatus {
  readonly phase?: string;
  readonly conditions?: readonly PodCondition[];
  readonly message?: string;
  readonly reason?: string;
  readonly hostIP?: string;
  readonly hostIPs?: readonly { readonly ip: string }[];
  readonly podIP?: string;
  readonly podIPs?: readonly { readonly ip: string }[];
  readonly startTime?: string;
  readonly qosClass?: string;
  readonly containerStatuses?: readonly ContainerStatus[];
  readonly initContainerStatuses?: readonly ContainerStatus[];
  readonly ephemeralContainerStatuses?: readonly ContainerStatus[];
}

/** Of a pod in protobuf, it holds only the fields of `POD_STATUS`. */
export function readPodStatus(encoding: Encoding, item: Buffer): PodStatus {
  const status = new Document({ status: message(3, POD_STATUS) }, encoding, item).get('status');
  return encoding === 'json' ? JSON.parse(status.bytes.toString()) : asJson(status, ALWAYS_WRITTEN);
}
