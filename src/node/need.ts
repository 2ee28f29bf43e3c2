import type { Encoding } from '../kube/codec.js';
import type { LabelledNode } from '../kube/document/selector-schema.js';
import type { Pod } from '../kube/pod.js';
import type { Resource } from '../kube/scope.js';
import type { ServerVersion } from '../kube/server-version.js';
import type { Problem, Reason } from './verdict/findings.js';

// The words in which the table in needs.ts is written.

/** As a name, every object of the resource. It can only be kept, since there is no telling which one to check. */
export const ANY = '*';

export interface CachedObject {
  readonly encoding: Encoding;
  readonly item: Buffer;
}

/** Which object kubelet asks for. With no name, it asks for the whole list. */
export interface Target {
  readonly namespace?: string;
  readonly name?: string;
  readonly fieldSelector?: string;
  /** The pod starts once kubelet has been told that the object does not exist. */
  readonly optional?: boolean;
  /** For a token. The empty string is the API server's own audience. */
  readonly audience?: string;
  /** For a whole list: kubelet looks in it for such an object. */
  readonly wanted?: { readonly text: string; is(object: CachedObject): boolean };
}

/** One request that kubelet will make during a boot. */
export interface Need extends Target {
  readonly rule: NeedRule;
  readonly pod?: Pod | undefined;
}

/** One kind of thing that kubelet reads during a boot. */
export interface NeedRule {
  readonly kind: string;
  readonly resource: Resource;
  /** The API versions in which older kubelets ask. An answer in any version will do. */
  readonly olderVersions?: readonly string[];
  /** The hub does not ask an older API server, which would refuse the node. */
  readonly since?: ServerVersion;
  /** A `list` with a name is a list of one, by field selector, which kubelet then watches. */
  readonly verb: 'list' | 'get' | 'token' | 'discovery';
  /** What the verdict says if the cache cannot answer. With none, kubelet boots without it, and it is only kept. */
  readonly ifMissing?: Reason;
  /** A kubelet whose `configMapAndSecretChangeDetectionStrategy` is not Watch gets the object instead. */
  readonly mayBeGot?: boolean;
  ofNode?(nodeName: string): Target[];
  ofPod?(pod: Pod): Target[];
  /** What is wrong with an object that is there. */
  inspect?(object: CachedObject, need: Need, node: LabelledNode | undefined): Problem[];
  /** What kubelet reads next, by a name that it finds in this object. */
  readonly follow?: { readonly rule: NeedRule; targets(object: CachedObject): Target[] };
}

/** The rule for each API version in which kubelet may ask, the newest first. */
export function versionsOf(rule: NeedRule): NeedRule[] {
  const older = rule.olderVersions ?? [];
  return [rule, ...older.map((version) => ({ ...rule, resource: { ...rule.resource, version } }))];
}
