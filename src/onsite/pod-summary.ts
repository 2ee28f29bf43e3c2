import { FINISHED_PHASES } from '../kube/pod.js';
import type { ContainerState, ContainerStatus } from '../kube/pod-status.js';
import { ageOf } from './age.js';
import type { PodObject } from './objects.js';

export const hasCondition = ({ status }: PodObject, type: string): boolean =>
  status?.conditions?.some((one) => one.type === type && one.status === 'True') ?? false;

export const hasFinished = ({ status }: PodObject): boolean => FINISHED_PHASES.includes(status?.phase ?? '');

function reasonOf({ waiting, terminated }: ContainerState = {}): string | undefined {
  if (!terminated) return waiting?.reason;
  return terminated.reason || (terminated.signal ? `Signal:${terminated.signal}` : `ExitCode:${terminated.exitCode}`);
}

const isUp = ({ ready, state }: ContainerStatus): boolean => ready && state?.running !== undefined;

function restartsOf(containers: readonly ContainerStatus[]): string {
  const count = containers.reduce((sum, one) => sum + (one.restartCount ?? 0), 0);
  const times = containers.flatMap((one) => one.lastState?.terminated?.finishedAt ?? []);
  return count > 0 && times.length > 0 ? `${count} (${ageOf(times.sort().at(-1))} ago)` : `${count}`;
}

/** What the pod's main containers say of it. One that has completed does not speak for the others. */
function reasonAmong(pod: PodObject, containers: readonly ContainerStatus[]): string | undefined {
  const reason = containers.map(({ state }) => reasonOf(state)).find(Boolean);
  if (reason !== 'Completed') return reason;
  if (containers.some(isUp) && hasCondition(pod, 'Ready')) return 'Running';
  const failed = containers.find(({ state }) => state?.terminated?.exitCode);
  return reasonOf(failed?.state) ?? (containers.some(isUp) ? 'NotReady' : reason);
}

/** The READY, STATUS and RESTARTS columns, as the API server works them out. */
export function summaryOf(pod: PodObject): [ready: string, status: string, restarts: string] {
  const { containers, initContainers = [] } = pod.spec;
  const { phase = '', reason: podReason, initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  const sidecarNames = initContainers.filter((one) => one.restartPolicy === 'Always').map(({ name }) => name);
  const isSidecar = ({ name }: ContainerStatus): boolean => sidecarNames.includes(name);

  const at = initContainerStatuses.findIndex(
    (one) => one.state?.terminated?.exitCode !== 0 && !(isSidecar(one) && one.started),
  );
  const awaited = initContainerStatuses[at];
  const reached = awaited ? initContainerStatuses.slice(0, at + 1) : initContainerStatuses;
  const sidecars = reached.filter(isSidecar);
  const initialized = !awaited || hasCondition(pod, 'Initialized');
  const main = initialized ? containerStatuses : [];

  let reason = podReason || phase;
  if (awaited) {
    const own = reasonOf(awaited.state);
    reason = `Init:${own && own !== 'PodInitializing' ? own : `${at}/${initContainers.length}`}`;
  }
  reason = reasonAmong(pod, main) ?? reason;
  if (pod.metadata.deletionTimestamp && !hasFinished(pod)) reason = 'Terminating';

  const ready = [...sidecars, ...main].filter(isUp).length;
  const restarts = restartsOf(initialized ? [...sidecars, ...main] : reached);
  return [`${ready}/${containers.length + sidecarNames.length}`, reason, restarts];
}
