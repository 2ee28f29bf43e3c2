import { setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../admin/status.js';
import { InputError } from '../base/input-error.js';
import type { Variables } from '../base/unit-file.js';
import type { ServeOptions } from '../hub/settings.js';
import type { Disk } from './machine/disk.js';
import type { Run, Systemd } from './machine/systemd.js';

const POLL_MS = 500;

/** Which way pods go: to the hub, or back to the API server. */
export type Direction = 'in' | 'out';

export interface PodMove {
  readonly direction: Direction;
  /** The hub's earlier settings, if pods may have been started with those. */
  readonly earlier?: Variables | undefined;
  /** The uids of pods that are known to call the API, whether or not they are seen to now. */
  readonly callers?: readonly string[];
  /** NAMESPACE/NAME. */
  readonly keep: readonly string[];
}

export interface PodRestart {
  readonly uid: string;
  /** NAMESPACE/NAME. */
  readonly name: string;
}

export interface Joining {
  readonly server: string;
  /** As PEM. */
  readonly ca: string;
  readonly token: string;
}

/** The hub, kubelet, pods and cluster that go with one set of the hub's settings. */
export interface Running {
  /** Its kubeconfig and root directory are absolute paths. */
  readonly options: ServeOptions;
  checkPorts(): Promise<void>;
  /** Gives a line that says what it found. */
  checkCluster(): Promise<string>;
  status(): Promise<Status>;
  /** Throws unless kubelet says that it is healthy. */
  askKubelet(flags: Variables): Promise<void>;
  kubeletKubeconfig(): Promise<string>;
  /** In the order in which to restart them. */
  podsToRestart(move: PodMove): Promise<PodRestart[]>;
  restartPod(pod: PodRestart, move: PodMove): Promise<void>;
  /** Takes the hub's condition and annotations off the Node. */
  unmarkNode(): Promise<void>;
  join(joining: Joining, nodeName: string): Promise<void>;
  /** The KubeletConfiguration that kubeadm keeps for the cluster's nodes. */
  kubeadmKubeletConfig(): Promise<string>;
}

/** All that an install acts on. */
export interface Node {
  readonly disk: Disk;
  readonly systemd: Systemd;
  readonly run: Run;
  /** How long any one step may take. */
  readonly timeoutMs: number;
  /** Throws InputError if the hub would refuse these settings. */
  running(settings: Variables): Running;
  say(line: string): void;
}

/** Calls `check` until it no longer throws. When time is up, the error is `failure` with the last cause. */
export async function until<T>(timeoutMs: number, failure: string, check: () => Promise<T>): Promise<T> {
  const deadlineMs = performance.now() + timeoutMs;
  for (;;) {
    const fromMs = performance.now();
    try {
      return await check();
    } catch (error) {
      if (performance.now() >= deadlineMs) {
        throw new InputError(`${failure} after ${Math.round(timeoutMs / 1000)} s: ${(error as Error).message}`);
      }
    }
    // On a slow node, looking takes the processor from what is being waited for.
    await sleep(Math.min(Math.max(POLL_MS, 2 * (performance.now() - fromMs)), timeoutMs / 10));
  }
}
