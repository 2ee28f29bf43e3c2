import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { parse } from 'yaml';

/** The fields of KubeletConfiguration that decide whether pods come back, and say where to ask kubelet. */
export interface KubeletConfig {
  readonly kind?: string;
  readonly containerRuntimeEndpoint?: string;
  readonly staticPodPath?: string;
  readonly healthzPort?: number;
  readonly healthzBindAddress?: string;
  readonly featureGates?: Readonly<Record<string, boolean>>;
  readonly shutdownGracePeriod?: string;
  readonly shutdownGracePeriodByPodPriority?: readonly unknown[];
  readonly imageGCHighThresholdPercent?: number;
  readonly imageMaximumGCAge?: string;
  readonly imagePullCredentialsVerificationPolicy?: string;
  readonly preloadedImagesVerificationAllowlist?: readonly string[];
}

/** kubeadm writes every duration, most of them as "0s". */
export const isPositive = (duration: string | undefined): boolean => /[1-9]/.test(duration ?? '');

export async function readYaml(path: string): Promise<unknown> {
  return parse(await readFile(path, 'utf8'), { uniqueKeys: false, logLevel: 'error' });
}

/** The path itself, or the files of a directory in the order of their names. */
export async function filesAt(path: string, wanted: (name: string) => boolean): Promise<string[]> {
  if (!(await stat(path)).isDirectory()) return [path];
  const entries = await readdir(path, { withFileTypes: true });
  const names = entries.filter((entry) => !entry.isDirectory() && wanted(entry.name)).map(({ name }) => name);
  return names.sort().map((name) => join(path, name));
}

/** Reads kubelet's `--config` and `--config-dir`. A later file overrides an earlier one. */
export async function readKubeletConfig(paths: readonly string[]): Promise<KubeletConfig> {
  let config: KubeletConfig = {};
  for (const path of paths) {
    for (const file of await filesAt(path, (name) => name.endsWith('.conf'))) {
      const content = ((await readYaml(file)) ?? {}) as KubeletConfig;
      if (content.kind !== 'KubeletConfiguration' && Object.keys(content).length > 0) {
        throw new Error(`${file} is not a KubeletConfiguration`);
      }
      config = { ...config, ...content, featureGates: { ...config.featureGates, ...content.featureGates } };
    }
  }
  return config;
}
