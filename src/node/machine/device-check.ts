import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent } from '../../base/files.js';
import { objectKey } from '../../kube/scope.js';
import type { BootPod } from '../verdict/boot-pod.js';
import { type Finding, finding } from '../verdict/findings.js';

interface Checkpoint {
  readonly Data?: {
    readonly RegisteredDevices?: Readonly<Record<string, unknown>> | null;
    readonly PodDeviceEntries?: readonly { readonly ResourceName: string }[] | null;
  };
}

/** The extended resources that come from device plugins. Others are only numbers in the Node's status. */
async function pluginResources(kubeletRootDir: string): Promise<Set<string>> {
  const directory = join(kubeletRootDir, 'device-plugins');
  await access(directory);
  const file = await readIfPresent(join(directory, 'kubelet_internal_checkpoint'));
  const { Data }: Checkpoint = JSON.parse(file?.toString() ?? '{}');
  const allocated = Data?.PodDeviceEntries?.map((entry) => entry.ResourceName) ?? [];
  return new Set([...Object.keys(Data?.RegisteredDevices ?? {}), ...allocated]);
}

/** kubelet admits pods before any plugin has registered again, and rejects those that use one. */
export async function findingsOfDevices(kubeletRootDir: string, pods: readonly BootPod[]): Promise<Finding[]> {
  if (!pods.some((pod) => pod.extendedResources.length > 0)) return [];
  const fromPlugins = await pluginResources(kubeletRootDir);
  return pods.flatMap((pod) =>
    pod.extendedResources
      .filter((name) => fromPlugins.has(name))
      .map((name) =>
        finding('DevicePlugin', `it uses ${name}, whose plugin registers too late at boot`, objectKey(pod)),
      ),
  );
}
