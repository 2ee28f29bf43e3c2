import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Lab } from '../../support/lab/lab.js';
import { HUB_POD_ADDRESS } from '../../support/lab/layout.js';
import { Service } from '../../support/lab/service.js';
import { PATH, Systemctl, UNITS } from './systemctl.js';

const CHECKOUT = join(import.meta.dirname, '../../..');
const HOME = '/run/operator';
/** Where the node's changes to /etc, /opt and /usr/local/bin end up. */
export const CHANGES = '/run/changes';
export const KUBEADM_FLAGS = '/var/lib/kubelet/kubeadm-flags.env';

/** The shell blocks of one section of a page in docs/. The count is stated, so that a new block is not passed over. */
export async function documented(page: string, heading: string, count: number): Promise<string[]> {
  return blocksIn(await readFile(join(CHECKOUT, 'docs', page), 'utf8'), heading, count);
}

export function blocksIn(page: string, heading: string, count: number): string[] {
  const section = page.split(/^## /m).find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = Array.from(section.matchAll(/^( *)```sh\n(.*?)^ *```/gms), ([, indent, block = '']) =>
    block.replace(new RegExp(`^${indent}`, 'gm'), ''),
  );
  if (blocks.length !== count) throw new Error(`"${heading}" has ${blocks.length} blocks, not ${count}`);
  return blocks;
}

/** The lab's edge with kubeadm's files at kubeadm's paths, so that the docs' commands run on it as they stand. */
export class KubeadmNode {
  readonly yurthub: Service;
  readonly #systemctl: Systemctl;

  constructor(private readonly lab: Lab) {
    const { edge, dir } = lab;
    this.yurthub = new Service(edge, join(dir, 'log/yurthub.log'), () => []);
    this.#systemctl = new Systemctl(edge, {
      'holdfast.service': edge.hub,
      'holdfast-network.service': new Service(edge, join(dir, 'log/holdfast-network.log'), () => []),
      'kubelet.service': edge.kubelet,
      'yurthub.service': this.yurthub,
    });
  }

  async prepare(): Promise<void> {
    const { edge, dir } = this.lab;
    await this.#setUpBoot();
    await this.shell(`ip address del ${HUB_POD_ADDRESS}/32 dev lo
      install -D -m 600 ${dir}/kubelet.conf /etc/kubernetes/kubelet.conf`);

    const kubelet = edge.kubelet.command().filter((word) => !word.startsWith('--kubeconfig='));
    await this.write(KUBEADM_FLAGS, 'KUBELET_KUBEADM_ARGS="--v=2"\n');
    await this.write(`${UNITS}/kubelet.service`, '[Service]\n');
    await this.write(
      `${UNITS}/kubelet.service.d/10-kubeadm.conf`,
      `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-${KUBEADM_FLAGS}
ExecStart=${kubelet.join(' ')} $KUBELET_KUBECONFIG_ARGS $KUBELET_KUBEADM_ARGS
`,
    );
    await this.write('/usr/local/bin/systemctl', await this.#systemctl.listen(dir));
    await this.shell(`chmod +x /usr/local/bin/systemctl; mkdir -p ${UNITS}/multi-user.target.wants`);
  }

  /** The edge shares these folders with the host, which must not see what commands do to them. */
  async keepFromHost(...folders: string[]): Promise<void> {
    const overlays = `for folder; do
      mkdir -p ${HOME} ${CHANGES}$folder /run/overlay$folder
      mount -t overlay -o lowerdir=$folder,upperdir=${CHANGES}$folder,workdir=/run/overlay$folder none $folder
    done`;
    await this.lab.edge.run(['sh', '-ec', overlays, 'sh', ...folders]);
  }

  /** For a node with a hub. Its services stop first, since this process holds their sockets, and the pods do not. */
  async reboot(): Promise<void> {
    await this.shell(`systemctl stop kubelet holdfast.socket holdfast-network; cp -a ${CHANGES} /var/lib/changes`);
    await this.lab.reboot();
    await this.lab.edge.run(['mv', '/var/lib/changes', CHANGES]);
    await this.#setUpBoot();
    await this.shell('systemctl start holdfast kubelet');
  }

  async #setUpBoot(): Promise<void> {
    await this.keepFromHost('/etc', '/opt', '/usr/local/bin');
    // That setting is of the edge's own network, and stands in for the socket unit's FreeBind.
    await this.shell('echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind');
  }

  /** Leaves a copy of this build where the shell starts. It borrows Node and the libraries, unlike the real tarball. */
  async download(version: string, launcher = ''): Promise<void> {
    await this.shell('rm -rf holdfast holdfast-*.tar.gz');
    const manifest = JSON.parse(await readFile(join(CHECKOUT, 'package.json'), 'utf8'));
    await this.write('holdfast/package.json', JSON.stringify({ ...manifest, version }));
    await this.write(
      'holdfast/bin/holdfast',
      `#!/bin/sh\n${launcher}\nexec '${process.execPath}' "$(dirname "$(readlink -f "$0")")/../dist/cli/holdfast.cjs" "$@"\n`,
    );
    await this.shell(`chmod +x holdfast/bin/holdfast
      (cd '${CHECKOUT}' && cp -r --parents dist/cli/*.cjs dist/pki/issuer-process.js deploy/systemd ${HOME}/holdfast)
      ln -s '${CHECKOUT}/node_modules' holdfast
      tar --remove-files -czf holdfast-${version}.tar.gz holdfast`);
  }

  async write(path: string, text: string): Promise<void> {
    const script = `cd ${HOME} && mkdir -p "$(dirname "$1")" && cat >"$1"`;
    await this.lab.edge.run(['sh', '-c', script, 'sh', path], { input: text });
  }

  /** Runs commands as root, and gives their output. */
  shell(script = ''): Promise<string> {
    return this.lab.edge.run(['env', `--chdir=${HOME}`, `HOME=${HOME}`, PATH, 'sh', '-ec', script], {
      timeoutMs: 400_000,
    });
  }
}
