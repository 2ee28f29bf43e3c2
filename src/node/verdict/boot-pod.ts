import type { Encoding } from '../../kube/codec.js';
import { Document } from '../../kube/document/document.js';
import { message, time } from '../../kube/document/fields.js';
import { type KEY_AS_VARIABLE, type KEYS_AS_FILES, POD } from '../../kube/document/pod-schema.js';
import { type Pod, readPod } from '../../kube/pod.js';

const DELETION = { metadata: message(1, { deletionTimestamp: time(9) }) };

export interface KeyNeed {
  readonly resource: 'configmaps' | 'secrets';
  readonly name: string;
  readonly key: string;
}

/** What the verdict reads of a pod beyond `Pod`, which the hub keeps in memory. */
export interface BootPod extends Pod {
  readonly labels: ReadonlyMap<string, string>;
  readonly terminating: boolean;
  readonly runtimeClass: string;
  readonly mountsNetworkStorage: boolean;
  /** The keys without which it does not start. */
  readonly keys: readonly KeyNeed[];
}

export function readBootPod(encoding: Encoding, item: Buffer): BootPod {
  const pod = new Document(POD, encoding, item);
  const [meta, spec] = [pod.get('metadata'), pod.get('spec')];
  const volumes = spec.get('volumes');
  const keys: KeyNeed[] = [];
  const addItems = (resource: KeyNeed['resource'], name: string, source: Document<typeof KEYS_AS_FILES>): void => {
    if (!source.get('optional'))
      keys.push(...source.get('items').map((one) => ({ resource, name, key: one.get('key') })));
  };
  const addKey = (resource: KeyNeed['resource'], source: Document<typeof KEY_AS_VARIABLE>): void => {
    if (source.get('name') && !source.get('optional'))
      keys.push({ resource, name: source.get('name'), key: source.get('key') });
  };
  for (const volume of volumes) {
    addItems('secrets', volume.get('secret').get('secretName'), volume.get('secret'));
    addItems('configmaps', volume.get('configMap').get('name'), volume.get('configMap'));
    for (const source of volume.get('projected').get('sources')) {
      addItems('secrets', source.get('secret').get('name'), source.get('secret'));
      addItems('configmaps', source.get('configMap').get('name'), source.get('configMap'));
    }
  }
  for (const variable of [...spec.get('initContainers'), ...spec.get('containers')].flatMap((one) => one.get('env'))) {
    addKey('secrets', variable.get('valueFrom').get('secretKeyRef'));
    addKey('configmaps', variable.get('valueFrom').get('configMapKeyRef'));
  }
  return {
    ...readPod(encoding, item),
    labels: meta.get('labels'),
    terminating: new Document(DELETION, encoding, item).get('metadata').get('deletionTimestamp') !== '',
    runtimeClass: spec.get('runtimeClassName'),
    mountsNetworkStorage: volumes.some((volume) => volume.has('nfs') || volume.has('iscsi')),
    keys,
  };
}
