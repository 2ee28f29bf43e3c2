/** The pods of the chart's installer DaemonSet have this label. */
export const INSTALLER_LABEL = 'app.kubernetes.io/name=holdfast-installer';
/**
 * An installer pod waits until this annotation is `given`, which it reads through the downward API. It is then set to
 * `done` or `failed`, so that a pod that is started afresh offline, with an empty emptyDir, does not install again.
 */
export const TURN_ANNOTATION = 'holdfast/turn';

export interface Installer {
  readonly key: string;
  readonly resourceVersion: string;
  readonly node: string;
  readonly terminating: boolean;
  /** Which template of the DaemonSet it was made from, and how late in the DaemonSet's history. */
  readonly revision: string | undefined;
  readonly generation: number;
  /** `starting` has no running container, most often because its image is on the way. */
  readonly phase: 'starting' | 'waiting' | 'installing' | 'done' | 'failed';
  readonly turn: string | undefined;
  /** The end of a failed install's output. */
  readonly output: string | undefined;
}

interface ContainerState {
  running?: object;
  terminated?: { exitCode: number; message?: string };
}

interface PodJson {
  metadata: {
    namespace: string;
    name: string;
    resourceVersion: string;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
  };
  spec: { nodeName?: string };
  status?: { initContainerStatuses?: { state?: ContainerState; lastState?: ContainerState }[] };
}

/** The pod's one init container waits for the turn, installs, and ends as the install did. */
export function readInstaller(item: Buffer): Installer {
  const { metadata, spec, status } = JSON.parse(item.toString()) as PodJson;
  const { state, lastState } = status?.initContainerStatuses?.[0] ?? {};
  const end = state?.terminated ?? lastState?.terminated;
  const before = state?.running ? 'waiting' : 'starting';
  const turn = metadata.annotations?.[TURN_ANNOTATION];
  const after = turn === 'done' || end?.exitCode === 0 ? 'done' : turn === 'failed' || end ? 'failed' : 'installing';
  return {
    key: `${metadata.namespace}/${metadata.name}`,
    resourceVersion: metadata.resourceVersion,
    node: spec.nodeName ?? '',
    terminating: metadata.deletionTimestamp !== undefined,
    revision: metadata.labels?.['controller-revision-hash'],
    generation: Number(metadata.labels?.['pod-template-generation']) || 0,
    phase: turn ? after : before,
    turn,
    output: end?.exitCode ? end.message : undefined,
  };
}

export interface Plan {
  /** Whose turn it is now, if anyone's. */
  readonly next?: Installer | undefined;
  /** Why nobody gets a turn until something is mended. */
  readonly stopped?: { readonly node: string; readonly why: string; readonly output?: string | undefined };
}

/** In a large cluster, the DaemonSet takes minutes to delete the pods of its last template. */
export function currentOf(pods: readonly Installer[]): Installer[] {
  const newest = pods.reduce((one, other) => (other.generation > one.generation ? other : one), pods[0] as Installer);
  return pods.filter(({ revision, terminating }) => revision === newest.revision && !terminating);
}

/** A node that is away before its turn holds nobody up, and gets its turn when it is back. */
export function planTurn(pods: readonly Installer[], isReady: (node: string) => boolean, atOnce: number): Plan {
  const current = currentOf(pods);
  const having = (phase: Installer['phase']) => current.filter((pod) => pod.phase === phase);
  const [failed] = having('failed');
  if (failed) return { stopped: { node: failed.node, why: 'its install failed', output: failed.output } };
  // An install that cuts its node off can never report that it failed.
  const silent = having('installing').find(({ node }) => !isReady(node));
  if (silent) return { stopped: { node: silent.node, why: 'it is not Ready, and its install has not ended' } };

  // A pod that is being deleted still finishes its install.
  const busy = pods.filter(({ phase, node }) => phase === 'installing' && isReady(node));
  // One node goes first alone, so that a release that works nowhere reaches no other.
  if (busy.length >= (having('done').length > 0 ? atOnce : 1)) return {};
  const candidates = having('waiting').filter(({ node }) => isReady(node) && !busy.some((pod) => pod.node === node));
  return { next: candidates.sort((a, b) => (a.node < b.node ? -1 : 1))[0] };
}
