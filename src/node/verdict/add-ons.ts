import { Document } from '../../kube/document/document.js';
import { message, stringMap } from '../../kube/document/fields.js';
import { hasLabels } from '../../kube/document/selector-schema.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import type { BootPod } from './boot-pod.js';

const SERVICES = { group: '', version: 'v1', resource: 'services' };
const SERVICE = { spec: message(2, { selector: stringMap(2) }) };
const USUAL_DNS_SELECTOR = new Map([['k8s-app', 'kube-dns']]);
// That of deploy/coredns.yaml.
const EDGE_DNS_SELECTOR = new Map([['app.kubernetes.io/name', 'edge-dns']]);
const KUBE_PROXY_SELECTOR = new Map([['k8s-app', 'kube-proxy']]);
const INSTALLER_SELECTOR = new Map([['app.kubernetes.io/name', 'holdfast-installer']]);

/** The chart's pod that installs the hub. Nothing needs it at a boot, and an upgrade replaces it and its image. */
export const isInstaller = ({ controller, labels }: BootPod): boolean =>
  controller?.kind === 'DaemonSet' && hasLabels(INSTALLER_SELECTOR, labels);

/** kube-proxy or cluster DNS, without which no Service works. */
export function isServiceAddOn({ namespace, labels }: BootPod): boolean {
  const selectors = [KUBE_PROXY_SELECTOR, USUAL_DNS_SELECTOR, EDGE_DNS_SELECTOR];
  return namespace === 'kube-system' && selectors.some((selector) => hasLabels(selector, labels));
}

/** A node may not list endpoints, so this goes by the Service's selector. */
export async function hasLocalDns(kubelet: KubeletReplay, pods: readonly BootPod[]): Promise<boolean> {
  const lookup = await kubelet.get(SERVICES, { namespace: 'kube-system', name: 'kube-dns' });
  const service = 'found' in lookup ? new Document(SERVICE, lookup.found.encoding, lookup.found.item) : undefined;
  const own = service?.get('spec').get('selector');
  const selectors = [own?.size ? own : USUAL_DNS_SELECTOR, EDGE_DNS_SELECTOR];
  return pods.some(
    ({ namespace, labels }) => namespace === 'kube-system' && selectors.some((selector) => hasLabels(selector, labels)),
  );
}
