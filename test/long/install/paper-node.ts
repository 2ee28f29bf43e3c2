import {
  cpSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { UnitFile } from '../../../src/base/unit-file.js';
import { serveOptionsOf } from '../../../src/cli/install/this-node.js';
import { Disk } from '../../../src/install/machine/disk.js';
import { Release } from '../../../src/install/machine/release.js';
import { Systemd } from '../../../src/install/machine/systemd.js';
import type { Node, Running } from '../../../src/install/node.js';
import { flagsOf } from '../../../src/install/plan/kubelet-unit.js';
import { dropInsOf } from '../../../src/install/settings.js';

export const UNITS = '/etc/systemd/system';
export const SCRATCH = mkdtempSync(join(tmpdir(), 'holdfast-paper-'));
const SHIPPED = join(import.meta.dirname, '../../../deploy/systemd');
export const shipped = (name: string) => readFileSync(join(SHIPPED, name), 'utf8');

export const KUBEADM = {
  [`${UNITS}/kubelet.service`]: '[Service]\nExecStart=/usr/bin/kubelet\n',
  [`${UNITS}/kubelet.service.d/10-kubeadm.conf`]: `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/b.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS --config=/var/lib/kubelet/config.yaml $KUBELET_EXTRA_ARGS
`,
  [`${UNITS}/multi-user.target.wants/other.service`]: '',
  '/etc/default/other': '',
  '/opt/cni/bridge': '',
  '/usr/local/bin/other': '',
  '/var/lib/kubelet/pods/one': '',
};
export const JOINED = { ...KUBEADM, '/etc/kubernetes/kubelet.conf': 'server: https://cloud.invalid' };

function writeAll(root: string, files: Record<string, string>): void {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
}

export function release(version: string): Promise<Release> {
  const folder = mkdtempSync(join(SCRATCH, 'release-'));
  writeAll(folder, { 'bin/holdfast': version, 'package.json': JSON.stringify({ version }) });
  cpSync(SHIPPED, join(folder, 'deploy/systemd'), { recursive: true });
  return Release.in(folder);
}

/** Real files under a temporary root. What runs there is only noted: each unit, with what it was started from. */
export class PaperNode implements Node {
  readonly root = mkdtempSync(join(SCRATCH, 'node-'));
  readonly disk = new Disk(this.root);
  readonly systemd = new Systemd((...command) => this.run(...command));
  readonly timeoutMs = 0;
  readonly said: string[] = [];
  /** All that has been done to what runs. */
  readonly acts: string[] = [];
  units: Record<string, string> = {};
  pods: Record<string, string> = { 'shop/caller': 'out', 'kube-system/kube-proxy': 'out' };
  hasAddress = false;
  /** Called before each act, which fails if this does. */
  before: (act: string) => unknown = () => {};

  constructor(files: Record<string, string>, started = ['kubelet.service']) {
    this.write(files);
    for (const unit of started) this.#start(unit);
  }

  write(files: Record<string, string>): void {
    writeAll(this.root, files);
  }

  copy(): PaperNode {
    const copy = new PaperNode({}, []);
    cpSync(this.root, copy.root, { recursive: true, verbatimSymlinks: true });
    return Object.assign(copy, { units: { ...this.units }, pods: { ...this.pods }, hasAddress: this.hasAddress });
  }

  get state() {
    const files: Record<string, string> = {};
    const walk = (folder: string): void => {
      for (const path of readdirSync(this.disk.at(folder)).map((name) => join(folder, name))) {
        const [at, stats] = [this.disk.at(path), lstatSync(this.disk.at(path))];
        if (stats.isDirectory()) walk(path);
        files[path] = stats.isSymbolicLink()
          ? readlinkSync(at)
          : stats.isFile()
            ? `${stats.mode} ${readFileSync(at)}`
            : '';
      }
    };
    walk('/');
    return { files, units: { ...this.units }, pods: { ...this.pods }, hasAddress: this.hasAddress };
  }

  say = (line: string) => void this.said.push(line);

  run = async (program: string, ...args: string[]): Promise<string> => {
    if (program === 'ip' && args[1] === 'delete') this.hasAddress = false;
    if (program !== 'systemctl') return this.hasAddress ? 'inet 169.254.2.1/32' : '';
    const [verb, ...units] = args;
    if (verb === 'show') {
      const [fragment = '', ...dropIns] = this.#paths(units[1]);
      return `ActiveState=${units[1] in this.units ? 'active' : 'inactive'}\nFragmentPath=${fragment}\nDropInPaths=${dropIns.join(' ')}`;
    }
    if (verb === 'reset-failed') return '';
    await this.#act(args.join(' '));
    for (const unit of units) {
      if (verb === 'stop') delete this.units[unit];
      else if (verb === 'restart' || unit in this.units === (verb === 'try-restart')) this.#start(unit);
    }
    return '';
  };

  running(settings: Record<string, string>): Running {
    const options = serveOptionsOf(settings);
    return {
      options,
      checkPorts: () => this.#act('check ports'),
      checkCluster: () => this.#act('check cluster').then(() => ''),
      askKubelet: () => this.#act('ask kubelet'),
      status: async () => ({ online: true, servers: [], verdict: { findings: [] } }) as never,
      kubeletKubeconfig: () => this.#act('make kubeconfig').then(() => 'server: hub'),
      podsToRestart: async ({ direction }) =>
        Object.keys(this.pods).flatMap((name) => (this.pods[name] === direction ? [] : { uid: name, name })),
      restartPod: async ({ name }) => {
        await this.#act(`restart ${name}`);
        this.pods[name] = this.units['kubelet.service'].includes('holdfast') ? 'in' : 'out';
      },
      unmarkNode: async () => {},
      join: () => this.#act('join').then(() => this.write({ [options.kubeconfig]: 'joined' })),
      kubeadmKubeletConfig: async () => 'authentication: { x509: { clientCAFile: /etc/kubernetes/pki/ca.crt } }',
    };
  }

  async #act(act: string): Promise<void> {
    await this.before(act);
    this.acts.push(act);
  }

  #paths(unit: string): string[] {
    const path = `${UNITS}/${unit}`;
    return this.disk.has(path) ? [path, ...dropInsOf(this.disk.at(path)).map((at) => `${path}.d/${basename(at)}`)] : [];
  }

  #start(name: string): void {
    if (this.#paths(name).length === 0) throw new Error(`Unit ${name} not found.`);
    const unit = new UnitFile(this.#paths(name), this.disk.read);
    this.units[name] = name === 'kubelet.service' ? flagsOf(unit).kubeconfig : 'runs';
    if (name !== 'holdfast.service') return;
    const version = this.disk.read('/opt/holdfast/bin/holdfast');
    this.units[name] = `${version} ${JSON.stringify(unit.variables)}`;
    if (unit.all('Wants').includes('holdfast.socket')) this.#start('holdfast.socket');
    const format = version === 'first' ? 1 : 2;
    const stamp = `${serveOptionsOf(unit.variables).rootDir}/store/format.json`;
    if (!this.disk.read(stamp)?.includes('2')) this.write({ [stamp]: JSON.stringify({ format }) });
    this.hasAddress = true;
  }
}
