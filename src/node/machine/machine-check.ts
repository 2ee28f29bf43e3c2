import { join } from 'node:path';
import type { KubeletReplay } from '../kubelet-replay.js';
import { type Finding, finding } from '../verdict/findings.js';
import type { ReplayedBoot } from '../verdict/replay-boot.js';
import { ContainerRuntime } from './container-runtime.js';
import { findingsOfDevices } from './device-check.js';
import { ImageCheck } from './image-check.js';
import { isPositive, type KubeletConfig, readKubeletConfig } from './kubelet-config.js';
import { PullRecords } from './pull-records.js';
import { findingsOfStaticPods } from './static-pods.js';

// kubelet's own default.
const CONTAINERD = 'unix:///run/containerd/containerd.sock';

export interface MachineSettings {
  readonly kubeletRootDir: string;
  readonly kubeletConfig?: readonly string[];
  readonly containerRuntimeEndpoint?: string;
}

/** A system error names its path. Any other message may quote a file, and so a Secret. */
function causeOf(error: Error): string {
  const { code, message } = (error.cause ?? error) as NodeJS.ErrnoException;
  return code === undefined && error.name === 'SyntaxError'
    ? 'a file or Secret is not valid JSON'
    : (message.split('\n')[0] ?? '');
}

const failed = (what: string, cure: string) => (error: Error) => [
  finding('CheckFailed', `${what} (${causeOf(error)}); ${cure}`),
];

const configOf = ({ kubeletRootDir, kubeletConfig }: MachineSettings): Promise<KubeletConfig> =>
  readKubeletConfig(kubeletConfig ?? [join(kubeletRootDir, 'config.yaml')]);

/** Where kubelet reaches the container runtime. The verdict reports a configuration that cannot be read. */
export async function runtimeEndpoint(settings: MachineSettings, known?: KubeletConfig): Promise<string> {
  const config = known ?? (await configOf(settings).catch(() => undefined));
  return settings.containerRuntimeEndpoint || config?.containerRuntimeEndpoint || CONTAINERD;
}

/** Checks what a boot needs from this machine, and not from the API: kubelet's settings, images and devices. */
export async function checkMachine(
  settings: MachineSettings,
  boot: ReplayedBoot,
  kubelet: KubeletReplay,
): Promise<Finding[]> {
  const { kubeletRootDir } = settings;
  let config: KubeletConfig;
  try {
    config = await configOf(settings);
  } catch (error) {
    return failed("kubelet's configuration cannot be read", 'set --kubelet-config')(error as Error);
  }
  const runtime = new ContainerRuntime(await runtimeEndpoint(settings, config));
  const records = new PullRecords(kubeletRootDir, config, boot.node?.kubeletVersion);
  const rejectedForGood = boot.pods.filter(({ controller, mirror }) => !boot.mends.retries || !controller || mirror);
  const found = await Promise.all([
    new ImageCheck({ runtime, records, config, kubelet })
      .findings(boot.pods)
      .catch(failed('images cannot be checked', 'see --container-runtime-endpoint and --kubelet-root-dir'))
      .finally(() => runtime.close()),
    findingsOfDevices(kubeletRootDir, rejectedForGood).catch(
      failed('devices cannot be checked', 'see --kubelet-root-dir'),
    ),
    findingsOfStaticPods(config.staticPodPath, boot).catch(
      failed('static pods cannot be checked', 'see staticPodPath'),
    ),
  ]);
  return [...found.flat(), ...(endsPodsAtShutdown(config) && !boot.mends.keeps ? [finding('GracefulShutdown')] : [])];
}

function endsPodsAtShutdown({
  featureGates,
  shutdownGracePeriod,
  shutdownGracePeriodByPodPriority,
}: KubeletConfig): boolean {
  if (featureGates?.GracefulNodeShutdown === false) return false;
  return isPositive(shutdownGracePeriod) || (shutdownGracePeriodByPodPriority ?? []).length > 0;
}
