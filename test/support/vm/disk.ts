import { createHash } from 'node:crypto';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { deployed } from '../lab/add-ons.js';
import { IMAGE } from '../lab/layout.js';
import { SYSTEM_PATH } from '../lab/machine.js';
import { run } from '../real/processes.js';
import { inCache, makeOnce } from '../real/program-cache.js';
import { program } from '../real/programs.js';

/** Where kubeadm is told that its images are. The name resolves nowhere, so a pull can only fail. */
export const IMAGE_REPOSITORY = 'lab.invalid';

export const vmScript = (name: string) => join(import.meta.dirname, 'scripts', `${name}.sh`);

/** A folder in the cache, whose name changes with any of the inputs. */
function cacheFolder(name: string, inputs: unknown[]): string {
  const hash = createHash('sha256').update(JSON.stringify(inputs)).digest('hex');
  return inCache('..', 'vm', `${name}-${hash.slice(0, 12)}`);
}

export async function kubernetesVersion(): Promise<string> {
  return (await run(await program('kubeadm'), ['version', '--output=short'])).trim();
}

/** Runs a script that fills `folder`, once. Its mounts and processes end with it, and it ends with this process. */
async function build(folder: string, doing: string, command: string[]): Promise<string> {
  await makeOnce(join(folder, 'complete'), {
    doing: `${doing} in ${folder}. It takes minutes.`,
    lock: `${folder}.lock`,
    script: `rm -rf "$1"; mkdir "$1"; shift
      setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc "$@"; touch "$0"`,
    args: [folder, ...command],
    env: { PATH: SYSTEM_PATH },
  });
  return folder;
}

async function debian(): Promise<string> {
  const script = vmScript('bootstrap-debian');
  const folder = cacheFolder('debian', [await readFile(script, 'utf8')]);
  await build(folder, 'Installing Debian', ['bash', script, join(folder, 'root')]);
  return join(folder, 'root');
}

function imageIn(manifest: string, name: string): string {
  const image = new RegExp(`image: (\\S+/${name}:\\S+)`).exec(manifest)?.[1];
  if (!image) throw new Error(`The manifest no longer has an image named ${name}`);
  return image;
}

/** What goes where on the node. Images take the names in the stock manifests, which then need no change. */
async function contents(): Promise<Record<string, string>> {
  const flannel = await readFile(await program('kube-flannel.yml'), 'utf8');
  return {
    '/usr/bin/kubeadm': await program('kubeadm'),
    '/usr/bin/kubelet': await program('kubelet'),
    '/usr/bin/kubectl': await program('kubectl'),
    [`${IMAGE}#/entrypoint`]: vmScript('pause'),
    [`${IMAGE_REPOSITORY}/pause:1#/entrypoint`]: vmScript('pause'),
    [`${IMAGE_REPOSITORY}/kube-proxy:${await kubernetesVersion()}#/usr/local/bin/kube-proxy`]:
      await program('kube-proxy'),
    [`${imageIn(flannel, 'flannel')}#/opt/bin/flanneld`]: await program('flanneld'),
    [`${imageIn(flannel, 'flannel')}#/opt/bin/install-conf`]: await program('flannel-install-conf'),
    [`${imageIn(flannel, 'flannel-cni-plugin')}#/flannel`]: await program('flannel-cni'),
    [`${imageIn(await deployed('coredns.yaml'), 'coredns')}#/entrypoint`]: await program('coredns'),
  };
}

/** The folder of `disk.img`, `vmlinuz` and `initrd`: a Debian node with its programs and images, not yet joined. */
export async function nodeDisk(): Promise<string> {
  const [base, files] = [await debian(), Object.entries(await contents())];
  const guest = await readdir(join(import.meta.dirname, 'guest'), { recursive: true, withFileTypes: true });
  const texts = guest.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  const folder = cacheFolder('node', [
    base,
    await Promise.all([vmScript('build-disk'), ...texts.sort()].map((file) => readFile(file, 'utf8'))),
    await Promise.all(files.map(async ([target, source]) => [target, (await stat(source)).size])),
  ]);
  const pairs = files.map((pair) => pair.join('='));
  const command = ['unshare', '--net', 'bash', vmScript('build-disk'), folder, base, ...pairs];
  return build(folder, "Building the node's disk", command);
}
