import { isMissing } from '../../base/files.js';
import { type Finding, finding } from '../verdict/findings.js';
import type { ReplayedBoot } from '../verdict/replay-boot.js';
import { filesAt, readYaml } from './kubelet-config.js';

interface Manifest {
  readonly kind?: string;
  readonly metadata?: { readonly name?: string; readonly namespace?: string };
}

/** A static pod is checked through its mirror pod, so one that the API server has refused would go unseen. */
export async function findingsOfStaticPods(path: string | undefined, { node, pods }: ReplayedBoot): Promise<Finding[]> {
  if (!path || !node || (await isMissing(path))) return [];
  const findings: Finding[] = [];
  for (const file of await filesAt(path, (name) => !name.startsWith('.'))) {
    // kubelet, too, passes over a file that is not a pod.
    const manifest = (await readYaml(file).catch(() => undefined)) as Manifest | undefined;
    if (manifest?.kind !== 'Pod') continue;
    const [namespace, name] = [manifest.metadata?.namespace || 'default', `${manifest.metadata?.name}-${node.name}`];
    if (pods.some((pod) => pod.mirror && pod.namespace === namespace && pod.name === name)) continue;
    findings.push(
      finding('CheckFailed', `the static pod in ${file} has no running mirror pod`, `${namespace}/${name}`),
    );
  }
  return findings;
}
