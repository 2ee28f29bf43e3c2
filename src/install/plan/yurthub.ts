import { join } from 'node:path';
import { parse } from 'yaml';
import { InputError } from '../../base/input-error.js';
import { UnitFile, type Variables } from '../../base/unit-file.js';
import { currentPairIn } from '../../pki/cert-dir.js';
import { kubeconfigText } from '../../pki/kubelet-kubeconfig.js';
import { YURTHUB, YURTHUB_CERTIFICATE } from '../layout.js';
import { type Disk, type Entries, file } from '../machine/disk.js';
import type { Node } from '../node.js';
import { flagsIn, flagsOf, type KubeletUnit } from './kubelet-unit.js';

const MANIFESTS = ['/etc/kubernetes/manifests/yurthub.yaml', '/etc/kubernetes/manifests/yurt-hub.yaml'];
const KUBEADM_KUBECONFIG = '/etc/kubernetes/kubelet.conf';
const CONVERTED_KUBECONFIG = '--kubeconfig=/var/lib/openyurt/kubelet.conf';
const PLAIN_HTTP = /server"?:\s*"?http:\/\//;
/** YurtHub's flags that mean the same here, and that differ from one node to the next. */
const CARRIED = { 'server-addr': 'HOLDFAST_SERVER_ADDR', 'nodepool-name': 'HOLDFAST_NODEPOOL_NAME' };

/** A YurtHub that runs on the node, as a service or as a static pod. */
export class YurtHub {
  readonly #pki: string;

  private constructor(
    private readonly disk: Disk,
    private readonly flags: Variables,
    readonly manifest: string | undefined,
    readonly enabled: boolean,
  ) {
    this.#pki = join(flags['root-dir'] ?? '/var/lib/yurthub', 'pki');
  }

  static async on({ disk, systemd }: Node): Promise<YurtHub | undefined> {
    const { wanted, enabled, paths } = await systemd.state(YURTHUB);
    if (wanted || enabled) return new YurtHub(disk, flagsOf(new UnitFile(paths, disk.read)), undefined, enabled);
    const manifest = MANIFESTS.find((path) => disk.has(path));
    if (!manifest) return undefined;
    const { command = [], args = [] } = parse(disk.read(manifest) ?? '')?.spec?.containers?.[0] ?? {};
    return new YurtHub(disk, flagsIn([...command, ...args]), manifest, false);
  }

  get settings(): Variables {
    const carried = Object.entries(CARRIED).flatMap(([flag, name]) =>
      this.flags[flag] ? [[name, this.flags[flag]]] : [],
    );
    return { ...Object.fromEntries(carried), HOLDFAST_TLS_CERT_FILE: YURTHUB_CERTIFICATE };
  }

  /** Takes out of kubelet's flags what OpenYurt's tools have put there, so that an uninstall leaves a plain node. */
  kubeletFiles({ files }: KubeletUnit): Entries {
    const edits = files.flatMap((path) => {
      const text = this.disk.read(path) ?? '';
      const plain = text
        .replace(` ${CONVERTED_KUBECONFIG} --bootstrap-kubeconfig= `, '')
        .replace(CONVERTED_KUBECONFIG, `--kubeconfig=${KUBEADM_KUBECONFIG}`)
        .replace('--rotate-certificates=false', '');
      return plain === text ? [] : [[path, this.disk.edited(path, plain)]];
    });
    return Object.fromEntries(edits);
  }

  /** Running pods trust only YurtHub's serving certificate. After an old `yurtadm join`, kubelet has no credential. */
  hubFiles(kubeconfig: string, certDir: string): Entries {
    const serving = { [YURTHUB_CERTIFICATE]: file(this.#read('yurthub-server-current.pem'), 0o600) };
    if (!PLAIN_HTTP.test(this.disk.read(kubeconfig) ?? '')) return serving;
    const [server] = this.flags['server-addr']?.split(',') ?? [];
    if (!server) throw new InputError(`YurtHub has no --server-addr; name the API server in ${kubeconfig}`);
    const [name, link] = ['kubelet-client-yurthub.pem', currentPairIn(certDir)];
    const cluster = { server, 'certificate-authority-data': Buffer.from(this.#read('ca.crt')).toString('base64') };
    return {
      ...serving,
      [join(certDir, name)]: file(this.#read('yurthub-current.pem'), 0o600),
      [link]: { link: name },
      [kubeconfig]: file(kubeconfigText('default', cluster, { 'client-certificate': link, 'client-key': link }), 0o600),
    };
  }

  #read(name: string): string {
    const text = this.disk.read(join(this.#pki, name));
    if (text) return text;
    throw new InputError(`YurtHub has no ${join(this.#pki, name)}; let it get its certificates first, or remove it`);
  }
}
