import { waitFor } from '../real/processes.js';
import type { Lab } from './lab.js';
import { CLOUD_ADDRESS, HOLDFAST } from './layout.js';
import type { Service } from './service.js';

const TUNNEL_ADDRESS = `${CLOUD_ADDRESS}:10262`;

/** Lab options that send the API server's connections to `holdfast cloud`, and point the hub at it. */
export const TUNNELLED = { egressSelector: true, hub: { args: ['--tunnel-server', TUNNEL_ADDRESS] } };

export async function startHoldfastCloud({ cloud, dir }: Lab): Promise<Service> {
  const service = cloud.supervise('holdfast-cloud', [
    ...HOLDFAST,
    'cloud',
    `--kubeconfig=${dir}/admin.conf`,
    `--tunnel-listen=${TUNNEL_ADDRESS}`,
    `--egress-socket=${cloud.egressSocket}`,
    `--tls-cert-file=${dir}/server.crt`,
    `--tls-private-key-file=${dir}/server.key`,
    '--edge-cidr=10.77.0.0/24',
  ]);
  await waitFor('holdfast cloud', () => service.log().includes('"listening"'));
  return service;
}
