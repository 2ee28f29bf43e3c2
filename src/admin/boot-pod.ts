import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { bool, inlined, message, repeated, string, stringMap, time } from '../kube/document/fields.js';
import { type Pod, readPod } from '../kube/pod.js';

// What the verdict reads of a pod beyond `Pod`, which the hub keeps in memory. Numbers are from core/v1/generated.proto.
const NAMED = inlined(1, { name: string(1) });
const ITEMS = { items: repeated(message(2, { key: string(1) })), optional: bool(4) };
const KEY = { ...NAMED, key: string(2), optional: bool(3) };
const CONTAINER = {
  env: repeated(
    message(7, { valueFrom: message(3, { configMapKeyRef: message(3, KEY), secretKeyRef: message(4, KEY) }) }),
  ),
};
const PROJECTION = { secret: message(1, { ...NAMED, ...ITEMS }), configMap: message(3, { ...NAMED, ...ITEMS }) };
const VOLUME = inlined(2, {
  secret: message(6, { secretName: string(1), ...ITEMS }),
  configMap: message(19, { ...NAMED, ...ITEMS }),
  projected: message(26, { sources: repeated(message(1, PROJECTION)) }),
  nfs: message(7, {}),
  iscsi: message(8, {}),
});
const POD = {
  metadata: message(1, { deletionTimestamp: time(9), labels: stringMap(11) }),
  spec: message(2, {
    volumes: repeated(message(1, VOLUME)),
    containers: repeated(message(2, CONTAINER)),
    initContainers: repeated(message(20, CONTAINER)),
    runtimeClassName: string(29),
  }),
};

export interface KeyNeed {
  readonly resource: 'configmaps' | 'secrets';
  readonly name: string;
  readonly key: string;
}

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
  const addItems = (resource: KeyNeed['resource'], name: string, source: Document<typeof ITEMS>): void => {
    if (!source.get('optional'))
      keys.push(...source.get('items').map((one) => ({ resource, name, key: one.get('key') })));
  };
  const addKey = (resource: KeyNeed['resource'], source: Document<typeof KEY>): void => {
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
    terminating: meta.get('deletionTimestamp') !== '',
    runtimeClass: spec.get('runtimeClassName'),
    mountsNetworkStorage: volumes.some((volume) => volume.has('nfs') || volume.has('iscsi')),
    keys,
  };
}
