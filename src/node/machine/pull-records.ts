import { createHash } from 'node:crypto';
import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { isMissing, readIfPresent } from '../../base/files.js';
import { isBefore, type ServerVersion } from '../../kube/server-version.js';
import type { KubeletConfig } from './kubelet-config.js';
import type { SecretCredential } from './pull-secret.js';

const VERIFIES_SINCE = { major: 1, minor: 35 };

/** Who has shown a registry that they may use an image. */
export interface Pullers {
  readonly nodePodsAccessible?: boolean;
  readonly kubernetesSecrets?: readonly (SecretCredential & { readonly name: string })[];
  readonly kubernetesServiceAccounts?: readonly unknown[];
}

const ANY_POD: Pullers = { nodePodsAccessible: true };
const NO_POD: Pullers = {};

const fileName = (key: string): string => `sha256-${createHash('sha256').update(key).digest('hex')}`;

/** An image's name as it was written, without its tag and digest. */
export const repositoryOf = (image: string): string => image.replace(/@.*/, '').replace(/:[^:/]*$/, '');

/**
 * kubelet's records of the credentials with which it pulled each image (KEP-2535). For a pod that has none of them,
 * kubelet asks the registry again, though the image is on the node.
 */
export class PullRecords {
  readonly #directory: string;
  readonly #policy: string;

  constructor(
    kubeletRootDir: string,
    private readonly config: KubeletConfig,
    version: ServerVersion | undefined,
  ) {
    this.#directory = join(kubeletRootDir, 'image_manager');
    const on = config.featureGates?.KubeletEnsureSecretPulledImages ?? !(version && isBefore(version, VERIFIES_SINCE));
    this.#policy = on ? config.imagePullCredentialsVerificationPolicy || 'NeverVerifyPreloadedImages' : 'NeverVerify';
  }

  /** Throws if this is not kubelet's directory, where every image would seem to have been preloaded. */
  async pullersOf(image: string, imageId: string): Promise<Pullers> {
    const repository = repositoryOf(image);
    if (this.#policy === 'NeverVerify' || this.#isAllowlisted(repository)) return ANY_POD;
    await access(join(this.#directory, 'pulled'));
    const record = await readIfPresent(join(this.#directory, 'pulled', fileName(imageId)));
    if (record) return pullersIn(record, repository);
    const preloaded = await isMissing(join(this.#directory, 'pulling', fileName(image)));
    return preloaded && this.#policy === 'NeverVerifyPreloadedImages' ? ANY_POD : NO_POD;
  }

  #isAllowlisted(repository: string): boolean {
    if (this.#policy !== 'NeverVerifyAllowlistedImages') return false;
    return (this.config.preloadedImagesVerificationAllowlist ?? []).some((pattern) =>
      pattern.endsWith('/*') ? repository.startsWith(pattern.slice(0, -1)) : repository === pattern,
    );
  }
}

function pullersIn(record: Buffer, repository: string): Pullers {
  try {
    return new Map(Object.entries<Pullers>(JSON.parse(record.toString()).credentialMapping)).get(repository) ?? NO_POD;
  } catch {
    // kubelet does not sync these files, so a power cut can empty one. It then asks the registry.
    return NO_POD;
  }
}
