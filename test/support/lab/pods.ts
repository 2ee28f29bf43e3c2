import { program } from '../real/programs.js';
import { IMAGE, NODE_NAME } from './layout.js';

interface PodFields {
  metadata?: object;
  container?: { env?: object[]; volumeMounts?: object[]; [field: string]: unknown };
  spec?: { volumes?: object[]; [field: string]: unknown };
}

/** A pod on the edge with one busybox container, named `main`. */
export function labPod(name: string, command: string[], { metadata, container, spec }: PodFields = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, labels: { app: name }, ...metadata },
    spec: {
      nodeName: NODE_NAME,
      terminationGracePeriodSeconds: 1,
      containers: [{ name: 'main', image: IMAGE, imagePullPolicy: 'Never', command, ...container }],
      ...spec,
    },
  };
}

/** What a container needs in order to run `kube-proxy`, `coredns`, `kubectl`, `node` and the host's `iptables` and `nft`. */
export async function hostPrograms(moreFiles: Record<string, string> = {}) {
  const paths = {
    ...moreFiles,
    '/programs/kube-proxy': await program('kube-proxy'),
    '/programs/coredns': await program('coredns'),
    '/programs/kubectl': await program('kubectl'),
    '/programs/node': process.execPath,
    '/usr': '/usr',
    '/lib': '/lib',
    '/etc/alternatives': '/etc/alternatives',
    ...(process.arch === 'x64' ? { '/lib64': '/lib64' } : {}),
  };
  return {
    env: [{ name: 'PATH', value: '/programs:/bin:/usr/sbin:/usr/bin' }],
    volumeMounts: Object.keys(paths).map((mountPath, i) => ({ name: `host-${i}`, mountPath, readOnly: true })),
    volumes: Object.values(paths).map((path, i) => ({ name: `host-${i}`, hostPath: { path } })),
  };
}

/** A `labPod` whose command may be one of the `hostPrograms`. */
export async function hostProgramPod(name: string, command: string[], { metadata, container, spec }: PodFields = {}) {
  const { env, volumeMounts, volumes } = await hostPrograms();
  return labPod(name, command, {
    metadata,
    container: {
      ...container,
      env: [...env, ...(container?.env ?? [])],
      volumeMounts: [...volumeMounts, ...(container?.volumeMounts ?? [])],
    },
    spec: { ...spec, volumes: [...volumes, ...(spec?.volumes ?? [])] },
  });
}
