import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import { PULL_SECRETS } from '../needs.js';
import type { BootPod, ImageUse } from '../verdict/boot-pod.js';
import { type Finding, finding, type Problem } from '../verdict/findings.js';
import type { ContainerRuntime, Image } from './container-runtime.js';
import { isPositive, type KubeletConfig } from './kubelet-config.js';
import { type Pullers, type PullRecords, repositoryOf } from './pull-records.js';
import { credentialsIn } from './pull-secret.js';

const CURE = 'or give kubelet imagePullCredentialsVerificationPolicy: NeverVerify';

export interface ImageSources {
  readonly runtime: ContainerRuntime;
  readonly records: PullRecords;
  readonly config: KubeletConfig;
  readonly kubelet: KubeletReplay;
}

/** Finds the images for which kubelet would need a registry. One instance serves one verdict. */
export class ImageCheck {
  // One for each image that a pod of this node names.
  readonly #images = new Map<string, Image | undefined>();
  #inUse = new Set<string>();

  constructor(private readonly sources: ImageSources) {}

  async findings(pods: readonly BootPod[]): Promise<Finding[]> {
    this.#inUse = await this.sources.runtime.imagesInUse();
    const findings = pods.length > 0 ? (await this.#ofSandbox()).map((problem) => finding(...problem)) : [];
    for (const pod of pods) {
      for (const use of pod.images.filter(({ pullPolicy }) => pullPolicy !== 'Always')) {
        findings.push(...(await this.#ofUse(pod, use)).map((problem) => finding(...problem, objectKey(pod))));
      }
    }
    return findings;
  }

  async #ofSandbox(): Promise<Problem[]> {
    const name = await this.sources.runtime.sandboxImage();
    if (!name)
      return [['CheckFailed', 'the runtime has not shown its sandbox image since it started; restart any pod']];
    const image = await this.#find(name);
    if (!image) return [['ImageMissing', `the sandbox image ${name} is not on this node, so no pod can start`]];
    return this.#ofCollection(image, `the sandbox image ${name}`);
  }

  async #ofUse(pod: BootPod, { by, name: user, image: name }: ImageUse): Promise<Problem[]> {
    const what = `image ${name} of ${by} ${user}`;
    const image = await this.#find(name);
    if (!image) return [['ImageMissing', `${what} is not on this node`]];
    const pullers = await this.sources.records.pullersOf(name, image.id);
    if (await this.#isAmong(pod, pullers, repositoryOf(name))) {
      // The runtime does not list the images of volumes, which kubelet spares while their pod has containers.
      return by === 'volume' ? [] : this.#ofCollection(image, what);
    }
    const secrets = [...new Set(pullers.kubernetesSecrets?.map((one) => one.name))].join(' or ');
    const why = secrets
      ? `was pulled with Secret ${secrets}, and the pod no longer has that login; restart the pod while online, ${CURE}`
      : pullers.kubernetesServiceAccounts?.length
        ? `was pulled by a credential provider, which kubelet asks again at boot; use a pull Secret, ${CURE}`
        : `has no record of a pull that this pod may use; restart the pod while online, ${CURE}`;
    return [['ImageCredentials', `${what} ${why}`]];
  }

  /** The same Secret will do with any content, and so will any Secret with the same login. */
  async #isAmong({ namespace, spec }: BootPod, pullers: Pullers, repository: string): Promise<boolean> {
    if (pullers.nodePodsAccessible) return true;
    for (const reference of spec.get('imagePullSecrets')) {
      const name = reference.get('name');
      const reading = name ? await this.sources.kubelet.read({ rule: PULL_SECRETS, namespace, name }) : undefined;
      for (const { uid, credentialHash } of reading && 'found' in reading
        ? credentialsIn(reading.found, repository)
        : []) {
        if (pullers.kubernetesSecrets?.some((one) => one.uid === uid || one.credentialHash === credentialHash))
          return true;
      }
    }
    return false;
  }

  #ofCollection({ id, pinned }: Image, what: string): Problem[] {
    const { imageGCHighThresholdPercent, imageMaximumGCAge } = this.sources.config;
    const collects = imageGCHighThresholdPercent !== 100 || isPositive(imageMaximumGCAge);
    if (!collects || pinned || this.#inUse.has(id)) return [];
    return [['ImageCollectable', `${what} is neither pinned nor used by a container, so kubelet may delete it`]];
  }

  async #find(name: string): Promise<Image | undefined> {
    if (!this.#images.has(name)) this.#images.set(name, await this.sources.runtime.image(name));
    return this.#images.get(name);
  }
}
