import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { apiServerFlags, controllerManagerFlags, etcdFlags } from '../real/control-plane.js';
import { waitFor } from '../real/processes.js';
import { program } from '../real/programs.js';
import { CLOUD_ADDRESS, POD_CIDR } from './layout.js';
import { NetworkMachine } from './machine.js';
import { Service } from './service.js';

export interface CloudOptions {
  apiServerArgs?: string[];
  controllerManagerArgs?: string[];
  /** Send the API server's connections to nodes through HTTP CONNECT on `cloud.egressSocket`. */
  egressSelector?: boolean;
  /** Give each Node a pod CIDR, which flannel needs. */
  flannel?: boolean;
}

const ETCD_URL = 'http://127.0.0.1:2379';

const AUDIT_POLICY = {
  apiVersion: 'audit.k8s.io/v1',
  kind: 'Policy',
  omitStages: ['RequestReceived'],
  rules: [{ level: 'Metadata', userGroups: ['system:nodes', 'system:serviceaccounts'] }],
};

const egressSelector = (udsName: string) => ({
  apiVersion: 'apiserver.k8s.io/v1beta1',
  kind: 'EgressSelectorConfiguration',
  egressSelections: [
    { name: 'cluster', connection: { proxyProtocol: 'HTTPConnect', transport: { uds: { udsName } } } },
  ],
});

/** etcd, the API server and the controller manager. There is no scheduler, so pods name their node. */
export class Cloud extends NetworkMachine {
  readonly services = new Map<string, Service>();
  readonly egressSocket: string;
  /** Every request that a node or a service account made, one JSON event a line. */
  readonly auditLog: string;

  constructor(private readonly dir: string) {
    // The address is on lo too, so that servers can bind it while the edge is unplugged.
    super(`ip link set lo up; ip address add ${CLOUD_ADDRESS}/32 dev lo`);
    this.egressSocket = join(dir, 'egress.sock');
    this.auditLog = join(dir, 'audit.log');
  }

  async auditEvents() {
    const lines = (await readFile(this.auditLog, 'utf8')).split('\n').slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  }

  /** Starts a process that is restarted when it exits, and whose log is shown when a test fails. */
  supervise(name: string, command: string[]): Service {
    const service = new Service(this, join(this.dir, 'log', `${name}.log`), () => command);
    this.services.set(name, service);
    service.start();
    return service;
  }

  async boot(options: CloudOptions, kubectl: (args: string[]) => Promise<string>): Promise<void> {
    const { dir } = this;
    await writeFile(join(dir, 'audit.yaml'), stringify(AUDIT_POLICY));
    await writeFile(join(dir, 'egress.yaml'), stringify(egressSelector(this.egressSocket)));
    this.supervise('etcd', [await program('etcd'), ...etcdFlags(join(dir, 'etcd'), ETCD_URL, 'http://127.0.0.1:2380')]);
    this.supervise('kube-apiserver', [
      await program('kube-apiserver'),
      ...apiServerFlags(dir, ETCD_URL),
      `--advertise-address=${CLOUD_ADDRESS}`,
      '--allow-privileged',
      `--kubelet-client-certificate=${dir}/admin.crt`,
      `--kubelet-client-key=${dir}/admin.key`,
      `--kubelet-certificate-authority=${dir}/ca.crt`,
      '--kubelet-preferred-address-types=InternalIP',
      `--audit-policy-file=${dir}/audit.yaml`,
      `--audit-log-path=${this.auditLog}`,
      ...(options.egressSelector ? [`--egress-selector-config-file=${dir}/egress.yaml`] : []),
      ...(options.apiServerArgs ?? []),
    ]);
    await waitFor('the API server', () => kubectl(['get', '--raw', '/readyz']));

    this.supervise('kube-controller-manager', [
      await program('kube-controller-manager'),
      ...controllerManagerFlags(dir),
      ...(options.flannel ? ['--allocate-node-cidrs', `--cluster-cidr=${POD_CIDR}`] : []),
      ...(options.controllerManagerArgs ?? []),
    ]);
    // As kubeadm does, so that a kubelet that rotates its certificate has its requests approved.
    const role = 'system:certificates.k8s.io:certificatesigningrequests:selfnodeclient';
    await kubectl(['create', 'clusterrolebinding', 'node-rotation', `--clusterrole=${role}`, '--group=system:nodes']);
  }
}
