import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Lab } from '../../support/lab/lab.js';
import { NODE_NAME } from '../../support/lab/layout.js';
import { hostProgramPod } from '../../support/lab/pods.js';
import { waitFor } from '../../support/real/processes.js';
import { NODE_LABELS, REGISTRY, TAINT } from './shapes.js';

const PROVIDERS = '/var/lib/providers';
const TESTS = join(import.meta.dirname, '../..');
const AUDIENCE = 'registry';

export const TOLERATIONS = [{ key: TAINT, operator: 'Exists' }];

/** The registry ends with the edge's power, so like a real one it is out of reach after the reboot. */
async function startRegistry({ edge, dir }: Lab) {
  const registry = edge.spawn(['node', join(import.meta.dirname, 'registry.mjs'), join(dir, 'image/layer.tar')]);
  await once(registry.stdout, 'data');
}

/** Like a cloud's, it turns a pod's token into a login, and for that it needs the network. */
async function addCredentialProvider(lab: Lab) {
  const apiVersion = 'credentialprovider.kubelet.k8s.io/v1';
  const auth = { [REGISTRY]: { username: 'lab', password: 'good' } };
  const response = JSON.stringify({ apiVersion, kind: 'CredentialProviderResponse', cacheKeyType: 'Image', auth });
  const provider = {
    ...{ name: 'lab', apiVersion, matchImages: [`${REGISTRY}/private/provided`], defaultCacheDuration: '0s' },
    tokenAttributes: { serviceAccountTokenAudience: AUDIENCE, cacheType: 'Token', requireServiceAccount: true },
  };
  const config = { apiVersion: 'kubelet.config.k8s.io/v1', kind: 'CredentialProviderConfig', providers: [provider] };
  const folder = lab.onDisk(PROVIDERS);
  await mkdir(folder);
  await writeFile(join(folder, 'config.json'), JSON.stringify(config));
  const script = `#!/bin/sh\nbusybox wget -qO/dev/null http://${REGISTRY}/v2/token/manifests/1 && echo '${response}'\n`;
  await writeFile(join(folder, 'lab'), script, { mode: 0o755 });

  const rules = [{ apiGroups: [''], verbs: ['request-serviceaccounts-token-audience'], resources: [AUDIENCE] }];
  await lab.apply({
    apiVersion: 'rbac.authorization.k8s.io/v1',
    kind: 'ClusterRole',
    metadata: { name: 'pull' },
    rules,
  });
  await lab.kubectl(['create', 'clusterrolebinding', 'pull', '--clusterrole=pull', '--group=system:nodes']);
  const { kubelet } = lab.edge;
  const command = kubelet.command;
  const flags = [
    `--image-credential-provider-config=${PROVIDERS}/config.json`,
    `--image-credential-provider-bin-dir=${PROVIDERS}`,
  ];
  kubelet.command = () => [...command(), ...flags];
  await kubelet.restart();
}

const patchStatus = (lab: Lab, object: string, status: object) =>
  lab.kubectl(['patch', object, '--subresource=status', '--type=merge', `--patch=${JSON.stringify({ status })}`]);

/** Among other things, it offers two of `lab.invalid/camera`. */
export function pluginsPod() {
  const paths = ['/var/lib/kubelet', TESTS];
  return hostProgramPod('plugins', ['node', join(import.meta.dirname, 'plugins.mjs')], {
    container: { volumeMounts: paths.map((mountPath, i) => ({ name: `own-${i}`, mountPath })) },
    spec: { tolerations: TOLERATIONS, volumes: paths.map((path, i) => ({ name: `own-${i}`, hostPath: { path } })) },
  });
}

/** There is no scheduler, so the claim is allocated by hand. */
async function addDevices(lab: Lab) {
  await lab.apply(await pluginsPod(), {
    ...{ apiVersion: 'resource.k8s.io/v1', kind: 'ResourceClaim', metadata: { name: 'device' } },
    spec: { devices: { requests: [{ name: 'one', exactly: { deviceClassName: 'lab' } }] } },
  });
  const results = [{ request: 'one', driver: 'dra.lab.invalid', pool: 'edge', device: 'one' }];
  await patchStatus(lab, 'resourceclaim/device', { allocation: { devices: { results } } });
  await lab.waitUntilReady('pod/plugins');
  await patchStatus(lab, `node/${NODE_NAME}`, { capacity: { 'lab.invalid/seat': '1' } });
  await waitFor('the devices', async () => {
    const { allocatable } = (await lab.get('node', NODE_NAME)).status;
    return allocatable['lab.invalid/camera'] === '2' && allocatable['lab.invalid/seat'] === '1';
  });
}

/** Gives the node all that the shapes use. */
export async function setUpNode(lab: Lab): Promise<void> {
  await lab.kubectl(['label', 'node', NODE_NAME, ...NODE_LABELS]);
  await lab.kubectl(['annotate', 'node', NODE_NAME, 'node.openyurt.io/autonomy-duration=0']);
  await startRegistry(lab);
  await addCredentialProvider(lab);
  await addDevices(lab);
}
