import type { Entry } from '../cache/store/entries.js';
import type { ViewKey } from '../cache/store/view-rows.js';
import { resourceName, selectedName } from '../kube/scope.js';
import type { NodePods } from './node-pods.js';
import { feedIdentity, isPodView, type NodeIdentity } from './pod-list.js';

// What kubelet reads before it starts a pod, beside the pods and what they mount.
const BOOT_LISTS = ['services', 'csidrivers.storage.k8s.io', 'runtimeclasses.node.k8s.io'];
const OWN_OBJECTS = ['nodes', 'csinodes.storage.k8s.io'];
const VOLUME_OBJECTS = ['persistentvolumes', 'volumeattachments.storage.k8s.io'];

/** What this node needs in order to boot offline. It is never evicted, and no passing 403 takes it away. */
export class BootNeeds {
  constructor(
    private readonly node: NodeIdentity,
    private readonly pods: NodePods,
  ) {}

  get known(): boolean {
    return this.pods.known;
  }

  view(key: ViewKey): boolean {
    const { identity, scope } = key;
    if (identity === feedIdentity(this.node) || isPodView(key, this.node)) return true;
    if (identity !== this.node.identity || scope.labels.length > 0) return false;
    const name = selectedName(scope);
    if (name) return this.#object(resourceName(scope), scope.namespace, name);
    return !scope.namespace && BOOT_LISTS.includes(resourceName(scope));
  }

  entry(entry: Entry): boolean {
    if (entry.identity !== this.node.identity) return false;
    if (entry.kind === 'token') return this.pods.has(entry.podUid ?? '');
    return entry.kind === 'object' && this.#object(resourceName(entry), entry.namespace, entry.name);
  }

  #object(resource: string, namespace: string, name: string): boolean {
    if (OWN_OBJECTS.includes(resource)) return name === (this.node.name ?? name);
    if (VOLUME_OBJECTS.includes(resource)) return this.pods.all.some((pod) => pod.claims.length > 0);
    return this.pods.use(resource, namespace, name);
  }
}
