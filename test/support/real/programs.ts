import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { type GoModule, type GoTarget, goBuild, kubernetesVersionFlags } from './go-build.js';
import { inCache, makeOnce } from './program-cache.js';
import { MAIN_VERSION } from './versions.js';

/** One release of one program. `release` is what it is asked for by. */
interface Source<Name> {
  name: Name;
  release: string;
  /** The tool that `obtain` needs on the PATH. */
  needs: string;
  obtain(): Promise<string>;
}

const INSTALL = `rm -rf "$1"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$1" "$2"
  touch "$0"`;

function fromConda<Name extends string>(release: string, conda: string, names: readonly Name[]): Source<Name>[] {
  async function obtain(name: Name) {
    const prefix = inCache(conda.replace('=', '-'));
    const doing = `Fetching ${conda} from conda-forge into ${prefix}`;
    await makeOnce(join(prefix, 'complete'), { doing, lock: inCache('lock'), script: INSTALL, args: [prefix, conda] });
    return join(prefix, 'bin', name);
  }
  return names.map((name) => ({ name, release, needs: 'micromamba', obtain: () => obtain(name) }));
}

function fromGo<Name extends string>(release: string, module: GoModule, targets: Record<Name, GoTarget>) {
  const needs = module.cgo ? 'go and gcc' : 'go';
  return (Object.keys(targets) as Name[]).map(
    (name): Source<Name> => ({ name, release, needs, obtain: () => goBuild(name, targets[name], module) }),
  );
}

function kubernetesFromGo<Name extends string>(release: string, names: readonly Name[]) {
  const targets = Object.fromEntries(names.map((name) => [name, `k8s.io/kubernetes/cmd/${name}`]));
  const module = { folder: `kubernetes-${release}`, ldflags: kubernetesVersionFlags };
  return fromGo(release, module, targets as Record<Name, string>);
}

const SERVER = ['kube-apiserver', 'kube-controller-manager'] as const;
const NODE = ['kubelet', 'kube-proxy'] as const;
const FLANNEL = 'github.com/flannel-io/flannel';

/** Every real program that a test may run, older releases first. */
const SOURCES = [
  ...fromConda('1.16', 'kubernetes=1.16.4', [...SERVER, 'kubectl']),
  ...fromConda('1.20', 'kubernetes-server=1.20.3', SERVER),
  ...fromConda('1.20', 'kubernetes-client=1.20.3', ['kubectl']),
  ...fromConda('1.25', 'kubernetes-server=1.25.3', SERVER),
  ...fromConda('1.25', 'kubernetes-client=1.25.3', ['kubectl']),
  ...fromConda('1.34', 'kubernetes-server=1.34.3', SERVER),
  ...fromConda('1.34', 'kubernetes-client=1.34.3', ['kubectl']),
  ...fromConda('1.34', 'kubernetes-node=1.34.3', NODE),
  ...kubernetesFromGo('1.35', [...SERVER, ...NODE, 'kubectl']),
  ...kubernetesFromGo('1.36', [...SERVER, ...NODE, 'kubectl']),
  ...kubernetesFromGo('1.37', [...SERVER, ...NODE, 'kubectl', 'kube-scheduler', 'kubeadm']),
  ...fromConda('3.4', 'etcd=3.4.16', ['etcd']),
  // Kubernetes requires etcd's modules itself, so the two share most of their compilation.
  ...fromGo(
    '3.7',
    { folder: 'kubernetes-1.37' },
    { etcd: 'go.etcd.io/etcd/server/v3', etcdctl: 'go.etcd.io/etcd/etcdctl/v3', etcdutl: 'go.etcd.io/etcd/etcdutl/v3' },
  ),
  ...fromGo(
    '1.37',
    { folder: 'kubernetes-1.37' },
    { 'core.proto': { module: 'k8s.io/api', file: 'core/v1/generated.proto' } },
  ),
  // flannel and CoreDNS keep the client-go that they were released with, because it decides what they ask the hub.
  ...fromGo(
    '0.28',
    { folder: 'flannel', cgo: true },
    {
      // The backend for Tencent's cloud needs an SDK that not every module proxy serves. The tests use vxlan.
      flanneld: { module: FLANNEL, without: `${FLANNEL}/pkg/backend/tencentvpc` },
      'flannel-install-conf': `${FLANNEL}/cmd/install_conf`,
      'kube-flannel.yml': { module: FLANNEL, file: 'Documentation/kube-flannel.yml' },
    },
  ),
  // flannel's CNI plugin as of its last release among the CNI project's plugins. It now lives in flannel-io/cni-plugin.
  ...fromGo(
    '0.9',
    { folder: 'flannel-cni' },
    { 'flannel-cni': 'github.com/containernetworking/plugins/plugins/meta/flannel' },
  ),
  ...fromGo('1.15', { folder: 'coredns' }, { coredns: '.' }),
  ...fromConda('2.34', 'prometheus=2.34.0', ['prometheus']),
  ...fromConda('3.7', 'traefik=3.7.1', ['traefik']),
  // The Python that has the official Kubernetes client.
  ...fromConda('35', 'python-kubernetes=35.0.0', ['python']),
  ...fromConda('4.2', 'kubernetes-helm=4.2.0', ['helm']),
  ...fromGo('2.45', { folder: 'nfpm' }, { nfpm: 'github.com/goreleaser/nfpm/v2/cmd/nfpm' }),
  ...fromConda('24', 'nodejs=24.16.0', ['node']),
];

export type ProgramName = (typeof SOURCES)[number]['name'];

/**
 * The path of a real program, fetched or built if need be. With no release given, a part of Kubernetes is of the main
 * version, and any other program is the newest in the table.
 */
export async function program(name: ProgramName, release?: string): Promise<string> {
  const releases = SOURCES.filter((each) => each.name === name);
  const asked = releases.find((each) => each.release === (release ?? MAIN_VERSION));
  const source = release === undefined ? (asked ?? releases.at(-1)) : asked;
  if (!source)
    throw new Error(`${name} ${release} is not in the table in test/support/real/programs.ts. Add it there.`);

  const ownFolder = process.env.HOLDFAST_TEST_PROGRAMS;
  if (!ownFolder) {
    return source.obtain().catch((cause) => {
      throw new Error(
        `Could not get ${name} ${source.release}. It needs ${source.needs} on the PATH, or else a folder of programs ` +
          'in HOLDFAST_TEST_PROGRAMS (see docs/test-lab.md).',
        { cause },
      );
    });
  }
  const path = resolve(ownFolder, `${name}-${source.release}`);
  if (existsSync(path)) return path;
  throw new Error(
    `${path} is missing. Put ${name} ${source.release} there, or unset HOLDFAST_TEST_PROGRAMS to fetch it.`,
  );
}
