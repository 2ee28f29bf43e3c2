import { Refusal } from '../kube/status.js';
import type { Container, ContainerRuntime } from '../node/machine/container-runtime.js';
import type { PodObject } from './objects.js';

export interface PodInRuntime {
  /** Undefined unless the pod is up. */
  readonly sandboxId: string | undefined;
  /** The latest container of each name comes first. */
  readonly containers: readonly Container[];
}

/** Found by name, since kubelet does not run every pod under the uid that the API server has. A static pod is one. */
export async function findPod(runtime: ContainerRuntime, { metadata }: PodObject): Promise<PodInRuntime> {
  const { namespace = '', name, uid } = metadata;
  const sandboxes = (await runtime.sandboxesOf(namespace, name)).sort(
    (a, b) =>
      Number(b.ready) - Number(a.ready) ||
      Number(b.podUid === uid) - Number(a.podUid === uid) ||
      b.createdAtNs - a.createdAtNs,
  );
  const [sandbox] = sandboxes;
  // By attempt and not by time, since the clock may have been set back at a boot.
  const containers = sandbox ? (await runtime.containersOf(sandbox.podUid)).sort((a, b) => b.attempt - a.attempt) : [];
  return { sandboxId: sandbox?.ready ? sandbox.id : undefined, containers };
}

/** The container that a request means. */
export function containerName({ metadata, spec }: PodObject, query: URLSearchParams): string {
  const names = [spec.containers, spec.initContainers, spec.ephemeralContainers].flatMap(
    (specs) => specs?.map(({ name }) => name) ?? [],
  );
  const name = query.get('container') || (spec.containers.length === 1 && names[0]);
  if (name && names.includes(name)) return name;
  throw new Refusal(400, `name one of the containers of the pod ${metadata.name}: ${names.join(', ')}`);
}
