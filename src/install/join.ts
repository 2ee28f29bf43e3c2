import { parse } from 'yaml';
import { currentPairIn } from '../pki/cert-dir.js';
import { file } from './machine/disk.js';
import type { Joining, Node } from './node.js';
import type { Plan } from './plan/plan.js';
import type { UndoRecord } from './undo-record.js';

/** Gives the node what `kubeadm join` would: a certificate, kubelet's configuration and the cluster's CA. */
export async function joinNode(node: Node, plan: Plan, joining: Joining, record: UndoRecord): Promise<void> {
  const { disk } = node;
  const running = node.running(plan.settings);
  const { kubeconfig, kubeletCertDir } = running.options;
  await record.remember('hub', [kubeconfig, currentPairIn(kubeletCertDir)]);
  await running.join(joining, plan.nodeName);
  node.say(await running.checkCluster());

  const { config } = plan.kubeletFlags;
  if (!config) return;
  if (!disk.has(config)) await record.change('hub', { [config]: file(await running.kubeadmKubeletConfig()) });
  const ca = parse(disk.read(config) ?? '')?.authentication?.x509?.clientCAFile;
  if (ca && !disk.has(ca)) await record.change('hub', { [ca]: file(joining.ca) });
}
