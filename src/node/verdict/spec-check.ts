import { unknownFields } from '../../kube/document/unknown-fields.js';
import type { BootPod } from './boot-pod.js';
import type { Problem } from './findings.js';
import { POD_SPEC } from './pod-fields.js';

/** What would keep a pod from starting offline, however complete the cache is and whatever is on the node. */
export function problemsInSpec(pod: BootPod): Problem[] {
  const { spec, images, csiDrivers, externalVolumes } = pod;
  const certified = spec.get('volumes').filter((volume) =>
    volume
      .get('projected')
      .get('sources')
      .some((source) => source.has('podCertificate')),
  );
  return [
    ...images
      .filter(({ pullPolicy }) => pullPolicy === 'Always')
      .map(
        ({ by, name }): Problem => [
          'ImagePullAlways',
          `${by} ${name} has ${by === 'volume' ? 'pullPolicy' : 'imagePullPolicy'}: Always`,
        ],
      ),
    // kubelet keeps the key in memory alone, so it needs a new certificate after every boot.
    ...certified.map((volume): Problem => ['PodCertificate', `volume ${volume.get('name')} projects a podCertificate`]),
    ...problemsOfRestartPolicy(pod),
    ...csiDrivers.map((driver): Problem => ['ExternalVolume', `a volume depends on CSI driver ${driver}`]),
    ...externalVolumes.map((kind): Problem => ['ExternalVolume', `a volume of type ${kind} is not on this node`]),
    ...unknownFields(POD_SPEC, spec.encoding, spec.bytes, 'spec').map(
      (path): Problem => ['UnknownField', `this hub does not know the field ${path}`],
    ),
  ];
}

function problemsOfRestartPolicy({ spec }: BootPod): Problem[] {
  if (spec.get('restartPolicy') === 'Never') return [['RestartPolicyNever', 'it has restartPolicy: Never']];
  return spec
    .get('containers')
    .filter((container) => container.get('restartPolicy') === 'Never')
    .map((container) => ['RestartPolicyNever', `container ${container.get('name')} has restartPolicy: Never`]);
}
