import { Document } from '../kube/document/document.js';
import { bytesMap, inlined, message, metadata, repeated, string, stringMap } from '../kube/document/fields.js';
import { type LabelledNode, matchesLabels, matchesNode, NODE_SELECTOR } from '../kube/document/selector-schema.js';
import type { Pod } from '../kube/pod.js';
import type { CachedObject, Need, Target } from './need.js';
import type { Problem } from './verdict/findings.js';

// What kubelet looks for inside the objects that it reads. Field numbers are those of k8s.io/api's generated.proto.

const CONFIG_MAP = { data: stringMap(2), binaryData: bytesMap(3) };
const SECRET = { data: bytesMap(2) };
const CLAIM = { spec: message(2, { volumeName: string(3) }) };
const VOLUME_SOURCE = { hostPath: message(3, {}), local: message(20, {}), csi: message(22, { driver: string(1) }) };
const VOLUME = {
  spec: message(2, { ...inlined(2, VOLUME_SOURCE), nodeAffinity: message(9, { required: message(1, NODE_SELECTOR) }) }),
};
const DEVICES = { results: repeated(message(1, { driver: string(2) })) };
const RESOURCE_CLAIM = { status: message(3, { allocation: message(1, { devices: message(1, DEVICES) }) }) };
const TRUST_BUNDLE = { metadata, spec: message(2, { signerName: string(1) }) };

function missingKeys({ rule, pod, name }: Need, has: (key: string) => boolean): Problem[] {
  const wanted = (pod?.keys ?? []).filter((one) => one.resource === rule.resource.resource && one.name === name);
  const missing = [...new Set(wanted.map(({ key }) => key))].filter((key) => !has(key));
  return missing.map((key) => ['NotInCluster', `key ${key} of ${rule.kind} ${name} does not exist`]);
}

export function inspectConfigMap({ encoding, item }: CachedObject, need: Need): Problem[] {
  const map = new Document(CONFIG_MAP, encoding, item);
  return missingKeys(need, (key) => map.get('data').has(key) || map.get('binaryData').has(key));
}

export function inspectSecret({ encoding, item }: CachedObject, need: Need): Problem[] {
  const secret = new Document(SECRET, encoding, item);
  return missingKeys(need, (key) => secret.get('data').has(key));
}

export function volumeNameOf({ encoding, item }: CachedObject): string {
  return new Document(CLAIM, encoding, item).get('spec').get('volumeName');
}

export function inspectVolume({ encoding, item }: CachedObject, { name }: Need, node?: LabelledNode): Problem[] {
  const spec = new Document(VOLUME, encoding, item).get('spec');
  const affinity = spec.get('nodeAffinity');
  if (node && affinity.has('required') && !matchesNode(affinity.get('required'), node)) {
    return [['NodeAffinity', `the nodeAffinity of PersistentVolume ${name} no longer matches this Node`]];
  }
  if (spec.has('local') || spec.has('hostPath')) return [];
  const source = spec.has('csi') ? `CSI driver ${spec.get('csi').get('driver')}` : 'storage outside this node';
  return [['ExternalVolume', `PersistentVolume ${name} depends on ${source}`]];
}

export function inspectResourceClaim({ encoding, item }: CachedObject, { name }: Need): Problem[] {
  const status = new Document(RESOURCE_CLAIM, encoding, item).get('status');
  if (!status.has('allocation')) return [['NotInCluster', `ResourceClaim ${name} is not allocated`]];
  const results = status.get('allocation').get('devices').get('results');
  const drivers = new Set(results.map((result) => result.get('driver')));
  return Array.from(drivers, (driver) => ['DeviceDriver', `ResourceClaim ${name} depends on DRA driver ${driver}`]);
}

/** A projection names one bundle, or else a signer and labels. With no selector at all it matches nothing. */
export function trustBundleTargets({ trustBundles }: Pod): Target[] {
  return trustBundles.map((source) => {
    const [name, signer] = [source.get('name'), source.get('signerName')];
    const is = ({ encoding, item }: CachedObject): boolean => {
      const bundle = new Document(TRUST_BUNDLE, encoding, item);
      if (name) return bundle.get('metadata').get('name') === name;
      if (!source.has('labelSelector') || bundle.get('spec').get('signerName') !== signer) return false;
      return matchesLabels(source.get('labelSelector'), bundle.get('metadata').get('labels'));
    };
    return { optional: source.get('optional'), wanted: { text: name || `of signer ${signer}`, is } };
  });
}
