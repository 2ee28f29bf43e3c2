import type { KeyPair } from '../../test/support/real/authority.js';
import type { ClusterClient } from '../../test/support/real/cluster-client.js';

export const NODE_NAME = 'edge-1';

export const SUBJECTS = {
  direct: 'direct',
  'kubectl-proxy': 'kubectl proxy',
  'bare-node': 'bare Node',
  holdfast: 'Holdfast',
  yurthub: 'YurtHub',
} as const;
export type SubjectName = keyof typeof SUBJECTS;

/** The subjects that show the least that a proxy costs, in Go and in Node. */
export const FLOORS: SubjectName[] = ['kubectl-proxy', 'bare-node'];

/** The subjects that keep a cache. */
export const HUBS: SubjectName[] = ['holdfast', 'yurthub'];

export interface Setting {
  cluster: ClusterClient;
  nodeKeys: KeyPair;
  /** The API server, as seen across the subject's link. */
  serverUrl: string;
  /** Empty, on disk. */
  dir: string;
  /** Off the disk, so that logging is not counted as writing. */
  logFile: string;
  /** Whether Services and EndpointSlices are served from one shared watch, as both hubs do by default. */
  sharing: boolean;
}

/** What stands between a client and the link. It keeps its directory and address from one start to the next. */
export interface Program {
  readonly url: string;
  readonly ca: string;
  readonly pid: number | undefined;
  start(): Promise<void>;
  kill(): Promise<void>;
}
