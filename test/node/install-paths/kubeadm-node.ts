import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Lab } from '../../support/lab/lab.js';
import { API_SERVER_URL, HUB_POD_ADDRESS, NODE_NAME } from '../../support/lab/layout.js';
import { Service } from '../../support/lab/service.js';
import { program } from '../../support/real/programs.js';
import { Systemctl, UNITS } from './systemctl.js';

const CHECKOUT = join(import.meta.dirname, '../../..');
const HOME = '/run/operator';
/** Where the node's changes to /etc, /opt and /usr/local/bin end up. */
export const CHANGES = '/run/changes';
export const KUBEADM_FLAGS = '/var/lib/kubelet/kubeadm-flags.env';

/** The shell blocks of one section of a page in docs/. The count is stated, so that a new block is not passed over. */
export async function documented(page: string, heading: string, count: number): Promise<string[]> {
  const sections = (await readFile(join(CHECKOUT, 'docs', page), 'utf8')).split(/^## /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = Array.from(section.matchAll(/^( *)```sh\n(.*?)^ *```/gms), ([, indent, block = '']) =>
    block.replace(new RegExp(`^${indent}`, 'gm'), ''),
  );
  if (blocks.length !== count) throw new Error(`"${heading}" in ${page} has ${blocks.length} blocks, not ${count}`);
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
      holdfast: edge.hub,
      'holdfast-network': new Service(edge, join(dir, 'log/holdfast-network.log'), () => []),
      kubelet: edge.kubelet,
      yurthub: this.yurthub,
    });
  }

  async prepare(): Promise<void> {
    const { edge, dir } = this.lab;
    // The edge shares these folders with the host, which must not see what the docs' commands do to them.
    const overlays = `for folder in /etc /opt /usr/local/bin; do
      mkdir -p ${HOME} ${CHANGES}$folder /run/overlay$folder
      mount -t overlay -o lowerdir=$folder,upperdir=${CHANGES}$folder,workdir=/run/overlay$folder none $folder
    done`;
    await edge.run(['sh', '-ec', overlays]);
    await this.shell(`ip address del ${HUB_POD_ADDRESS}/32 dev lo
      install -D -m 600 ${dir}/kubelet.conf /etc/kubernetes/kubelet.conf
      sed 's|https://127.0.0.1:6443|${API_SERVER_URL}|' ${dir}/admin.conf >admin.conf
      ln -sf ${await program('kubectl')} /usr/local/bin/kubectl`);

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
    await this.#systemctl.load('kubelet');
  }

  /** Leaves a copy of this build where the shell starts. It borrows Node and the libraries, unlike the real tarball. */
  async download(version: string): Promise<void> {
    const manifest = JSON.parse(await readFile(join(CHECKOUT, 'package.json'), 'utf8'));
    await this.write('holdfast/package.json', JSON.stringify({ ...manifest, version }));
    await this.write(
      'holdfast/bin/holdfast',
      `#!/bin/sh\nexec '${process.execPath}' /opt/holdfast/dist/cli/holdfast.cjs "$@"\n`,
    );
    await this.shell(`chmod +x holdfast/bin/holdfast
      cp -r '${CHECKOUT}/dist' '${CHECKOUT}/deploy' holdfast
      ln -s '${CHECKOUT}/node_modules' holdfast
      rm -f holdfast-*.tar.gz
      tar --remove-files -czf holdfast-${version}.tar.gz holdfast`);
  }

  async write(path: string, text: string): Promise<void> {
    const script = `cd ${HOME} && mkdir -p "$(dirname "$1")" && cat >"$1"`;
    await this.lab.edge.run(['sh', '-c', script, 'sh', path], { input: text });
  }

  /** Runs commands as root, and gives their output. Lines that begin with `systemctl` go to its stand-in. */
  async shell(script = ''): Promise<string> {
    const variables = [
      `HOME=${HOME}`,
      `KUBECONFIG=${HOME}/admin.conf`,
      `NODE=${NODE_NAME}`,
      `API_SERVER=${API_SERVER_URL}`,
    ];
    let output = '';
    for (const part of script.split(/^(systemctl .*)$/m)) {
      if (part.startsWith('systemctl ')) {
        for (const command of part.split(' && ')) await this.#systemctl.run(command.replace('systemctl ', ''));
      } else if (part.trim()) {
        output += await this.lab.edge.run(['env', `--chdir=${HOME}`, ...variables, 'sh', '-ec', part]);
      }
    }
    return output;
  }
}
