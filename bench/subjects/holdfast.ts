import { Hub } from '../../test/support/hub.js';
import type { Program, Setting } from './program.js';

export async function holdfast({ cluster, nodeKeys, serverUrl, dir, sharing }: Setting): Promise<Program> {
  const args = ['--pod-address', '127.0.0.2', ...(sharing ? [] : ['--shared-resources', ''])];
  return new Hub({ kubeconfig: await cluster.kubeconfig(nodeKeys, serverUrl), args }, dir);
}
