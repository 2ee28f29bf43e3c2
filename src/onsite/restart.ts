import { setTimeout as sleep } from 'node:timers/promises';
import { InputError } from '../base/input-error.js';
import type { Container, ContainerRuntime } from '../node/machine/container-runtime.js';
import { findPod } from './containers.js';
import { keyOf, type PodObject } from './objects.js';
import { hasFinished } from './pod-summary.js';
import type { Site } from './site.js';

const POLL_MS = 250;
const DEFAULT_GRACE_SECONDS = 30;

export interface RestartOptions {
  readonly namespace?: string | undefined;
  /** How long to wait for the new containers. */
  readonly timeoutMs: number;
  /** kubelet sees a container end within a second or two. One that it has not replaced after this is in back-off. */
  readonly backOffAfterMs?: number;
  say(line: string): void;
}

function choose(pods: readonly PodObject[], given: string, namespace: string | undefined): PodObject {
  const name = given.replace(/^(?:pods?|po)\//, '');
  const [pod, ...others] = pods.filter(
    ({ metadata }) => metadata.name === name && metadata.namespace === (namespace ?? metadata.namespace),
  );
  const where = namespace ? ` in the namespace ${namespace}` : '';
  if (!pod) throw new InputError(`this node has no pod ${name}${where}; see "holdfast kubectl get pods -A"`);
  if (others.length === 0) return pod;
  const namespaces = [pod, ...others].map(({ metadata }) => metadata.namespace);
  throw new InputError(`there are several pods ${name}; choose with -n from ${namespaces.sort().join(', ')}`);
}

/** When kubelet starts this container again. An init container is retried until it succeeds. */
function policyOf({ spec }: PodObject, { name }: Container): string {
  const { restartPolicy = 'Always' } = spec;
  const init = spec.initContainers?.find((one) => one.name === name);
  if (init) return init.restartPolicy ?? (restartPolicy === 'Never' ? 'Never' : 'OnFailure');
  const main = spec.containers.find((one) => one.name === name);
  return main ? (main.restartPolicy ?? restartPolicy) : 'Never';
}

/** The latest container of each name that kubelet would start again. */
async function restartable(runtime: ContainerRuntime, pod: PodObject): Promise<Container[]> {
  const { sandboxId, containers } = await findPod(runtime, pod);
  const latest = containers.filter((one) => one === containers.find(({ name }) => name === one.name));
  const chosen: Container[] = [];
  for (const container of latest.filter((one) => one.sandboxId === sandboxId)) {
    const policy = policyOf(pod, container);
    const succeeded = container.state === 'exited' && (await runtime.containerStatus(container.id)).exitCode === 0;
    if (policy === 'Always' || (policy === 'OnFailure' && !succeeded)) chosen.push(container);
  }
  return chosen;
}

async function restartContainer(runtime: ContainerRuntime, pod: PodObject, old: Container, options: RestartOptions) {
  const { timeoutMs, backOffAfterMs = 5000, say } = options;
  const { name } = old;
  // Asked to stop, a task might exit with 0, and so count as done. It is killed instead.
  const graceful = policyOf(pod, old) === 'Always';
  const graceSeconds = graceful ? (pod.spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS) : 0;
  if (old.state !== 'exited') await runtime.stopContainer(old.id, graceSeconds);
  const stoppedMs = performance.now();
  let inBackOff = false;
  for (;;) {
    const runs = (await findPod(runtime, pod)).containers.filter((one) => one.name === name);
    const fresh = runs.find((one) => one.id !== old.id && one.attempt >= old.attempt);
    if (fresh && fresh.state !== 'created') return say(`${name}: restarted`);
    const waitedMs = performance.now() - stoppedMs;
    if (waitedMs >= timeoutMs) {
      const describe = `holdfast kubectl describe pod -n ${pod.metadata.namespace} ${pod.metadata.name}`;
      throw new InputError(`kubelet has not started ${name} again after ${timeoutMs / 1000} s; see "${describe}"`);
    }
    if (!fresh && !inBackOff && waitedMs >= backOffAfterMs) {
      inBackOff = true;
      // kubelet counts its back-off from the end of a dead container, and has none without one. The logs stay.
      for (const dead of runs) await runtime.removeContainer(dead.id);
      say(`${name}: ended its back-off; kubelet starts it at its next look, in up to 90 s`);
    }
    await sleep(POLL_MS);
  }
}

/** Stops a pod's containers, and waits until kubelet has started them again. The pod keeps its address and volumes. */
export async function restartPod(site: Site, name: string, options: RestartOptions): Promise<void> {
  const pod = choose(await site.pods(), name, options.namespace);
  const refusal = (why: string): InputError => new InputError(`${keyOf(pod)} cannot be restarted: ${why}`);
  if (hasFinished(pod)) throw refusal(`it has ended, and is ${pod.status?.phase}`);
  if (pod.metadata.deletionTimestamp) throw refusal('it is being deleted');
  if (pod.spec.restartPolicy === 'Never') throw refusal('its restartPolicy is Never, so it would stay down');
  if ((await site.facts()).kubeletAbsent)
    throw refusal('the hub does not hear from kubelet, which has to start it again');
  await site.withRuntime(async (runtime) => {
    const containers = await restartable(runtime, pod);
    if (containers.length === 0) throw refusal('kubelet has yet to start a container of it');
    await site.logUse({ action: 'restart', pod: keyOf(pod) });
    // One failure must not cut the others short.
    const results = await Promise.allSettled(containers.map((one) => restartContainer(runtime, pod, one, options)));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  });
}
