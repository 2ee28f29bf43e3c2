import { mkdir, readdir, rename, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import { issueCertificate, type KeyPair, type Validity } from '../real/authority.js';
import { uniqueName } from '../real/cluster-client.js';
import { writeKeyPair } from '../real/control-plane.js';
import { kubeconfigText } from '../real/kubeconfig.js';
import { waitFor } from '../real/processes.js';
import { Containers } from './containers.js';
import { CONTAINERD_CONFIG, cniConfig, kubeletConfig } from './edge-config.js';
import { HubService, type HubSettings } from './hub-service.js';
import {
  API_SERVER_URL,
  CLOUD_ADDRESS,
  CNI_BIN_DIR,
  CNI_CONF_DIR,
  edgeAt,
  IMAGE,
  KUBELET_CONFIG,
  NODE_PEM,
  onDisk,
  script,
} from './layout.js';
import { EdgeMachine, runOnHost } from './machine.js';
import { Service } from './service.js';

export interface EdgeOptions {
  /** With false, kubelet talks straight to the API server and the hub is left stopped. */
  hub?: false | Partial<HubSettings>;
  /** Fields of KubeletConfiguration, such as `rotateCertificates: true`. */
  kubeletConfig?: object;
  kubeletArgs?: string[];
  /** Pods get their network from flannel, and not from a bridge that needs no API server. */
  flannel?: boolean;
  /** Of the node's first certificate. A kubelet that rotates does so 70 to 90% of the way through. */
  nodeCertificate?: Validity;
}

const CNI_PLUGINS = '/usr/lib/cni';

export type KubeletRoute = 'hub' | 'direct';

/** The node: containerd, the hub and kubelet. */
export class Edge extends EdgeMachine {
  readonly containerd: Service;
  readonly hub: HubService;
  readonly kubelet: Service;
  readonly containers: Containers;
  address: string;
  podAddressBlock = 0;
  #route: KubeletRoute = 'direct';

  constructor(
    dir: string,
    index: number,
    private readonly authority: KeyPair,
    kubeletProgram: string,
    private readonly options: EdgeOptions,
  ) {
    super(dir, edgeAt(index).name);
    this.address = edgeAt(index).address;
    this.containers = new Containers(this, dir);
    const service = (name: string, command: () => string[]) => new Service(this, `${dir}/log/${name}.log`, command);
    this.containerd = service('containerd', () => ['containerd', '--config', `${dir}/containerd.toml`]);
    this.hub = new HubService(this, dir);
    Object.assign(this.hub.settings, options.hub);
    this.kubelet = service('kubelet', () => [
      kubeletProgram,
      `--config=${KUBELET_CONFIG}`,
      `--kubeconfig=${dir}/${this.#route === 'hub' ? 'kubelet-hub.conf' : 'kubelet.conf'}`,
      `--node-ip=${this.address}`,
      '--v=2',
      ...(options.kubeletArgs ?? []),
    ]);
  }

  /** Prepares the disk of a node that has joined as kubeadm would join it, and has never run. */
  async install(): Promise<void> {
    const { dir, options } = this;
    for (const path of ['/var/log', dirname(NODE_PEM), CNI_BIN_DIR, CNI_CONF_DIR])
      await mkdir(this.onDisk(path), { recursive: true });
    for (const plugin of await readdir(CNI_PLUGINS))
      await symlink(join(CNI_PLUGINS, plugin), this.onDisk(join(CNI_BIN_DIR, plugin)));
    await mkdir(join(dir, 'log'), { recursive: true });
    await writeFile(join(dir, 'ca.crt'), this.authority.cert);
    await writeFile(join(dir, 'containerd.toml'), CONTAINERD_CONFIG);
    // Nothing answers there. With no resolver named, CoreDNS would forward to itself and exit.
    await writeFile(join(dir, 'resolv.conf'), `nameserver ${CLOUD_ADDRESS}\n`);
    await writeFile(this.onDisk(KUBELET_CONFIG), stringify({ ...kubeletConfig(dir), ...options.kubeletConfig }));
    await writeFile(
      join(dir, 'kubelet.conf'),
      kubeconfigText(API_SERVER_URL, this.authority.cert, { pemFile: NODE_PEM }),
    );
    await this.replaceNodeCertificate(options.nodeCertificate);
    await runOnHost([...script('build-image'), dir, IMAGE, process.arch === 'x64' ? 'amd64' : process.arch]);
  }

  /** A new key and certificate, put in place as kubelet does it: a new file, then a swap of the link. */
  async replaceNodeCertificate(validity?: Validity): Promise<void> {
    const subject = { commonName: `system:node:${this.name}`, organizations: ['system:nodes'], ...validity };
    const { cert, key } = await issueCertificate(this.authority, subject);
    const current = this.onDisk(NODE_PEM);
    const name = `${uniqueName('kubelet-client')}.pem`;
    await writeFile(join(dirname(current), name), cert + key, { mode: 0o600 });
    await symlink(name, `${current}.new`);
    await rename(`${current}.new`, current);
  }

  async firstBoot(): Promise<void> {
    await this.#startContainerd();
    await this.run(['ctr', '--namespace=k8s.io', 'images', 'import', join(this.dir, 'image.tar')]);
    if (this.options.hub !== false) this.hub.start();
    await this.restartKubelet(this.options.hub === false ? 'direct' : 'hub');
  }

  /** kubelet starts last, as its systemd unit would have it. */
  async boot(): Promise<void> {
    if (this.hub.enabled) this.hub.start();
    await this.#startContainerd();
    if (this.hub.enabled) await this.hub.ready();
    if (this.kubelet.enabled) this.kubelet.start();
  }

  /** Given a route, kubelet keeps to it from now on. For 'hub', the hub must have been started. */
  async restartKubelet(route?: KubeletRoute): Promise<void> {
    if (route === 'hub') {
      await this.hub.ready();
      await writeFile(join(this.dir, 'kubelet-hub.conf'), await this.hub.kubeconfig());
    }
    this.#route = route ?? this.#route;
    await this.kubelet.restart();
  }

  override async powerOn(): Promise<void> {
    const serving = await issueCertificate(this.authority, { commonName: this.name, hosts: [this.name, this.address] });
    await writeKeyPair(this.dir, 'kubelet-serving', serving);
    const network = this.onDisk(join(CNI_CONF_DIR, 'lab.conflist'));
    if (!this.options.flannel) await writeFile(network, JSON.stringify(cniConfig(this.podAddressBlock)));
    await super.powerOn();
  }

  /** Where a path under its /var/lib or /var/log is on this machine. */
  onDisk(path: string): string {
    return onDisk(this.dir, path);
  }

  async #startContainerd(): Promise<void> {
    this.containerd.start();
    await waitFor('containerd', () => this.run(['ctr', 'version']));
  }
}
