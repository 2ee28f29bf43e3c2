import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { addressText } from '../base/address.js';
import { InputError } from '../base/input-error.js';
import type { Log } from '../base/log.js';
import { CredentialFiles } from '../pki/credential-files.js';
import { readSmallFile } from '../pki/files.js';
import { kubeconfigError, parseYaml } from '../pki/kubeconfig.js';
import { type Fields, isFields, list, text } from '../pki/kubeconfig-fields.js';

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';
const PATH_FIELDS = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];

/** The credential of the pod that this runs in. kubelet replaces the token, and its file is then read again. */
export function podCredentials(log: Log): Promise<CredentialFiles> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  if (!host || !port) throw new InputError('no kubeconfig is found, and this is not a pod; give --kubeconfig');
  const server = `https://${addressText({ host, port: Number(port) })}`;
  const kubeconfigText = JSON.stringify({
    clusters: [{ name: 'pod', cluster: { server, 'certificate-authority': `${SERVICE_ACCOUNT}/ca.crt` } }],
    users: [{ name: 'pod', user: { tokenFile: `${SERVICE_ACCOUNT}/token` } }],
    contexts: [{ name: 'pod', context: { cluster: 'pod', user: 'pod' } }],
    'current-context': 'pod',
  });
  return CredentialFiles.open(SERVICE_ACCOUNT, log, { kubeconfigText });
}

export interface KubectlFlags {
  readonly kubeconfig?: string | undefined;
  readonly context?: string | undefined;
}

/** What kubectl would use. Of the files in KUBECONFIG, the first to give a name its meaning wins. */
export async function kubectlCredentials({ kubeconfig, context }: KubectlFlags, log: Log): Promise<CredentialFiles> {
  const paths = kubeconfig
    ? [kubeconfig]
    : (process.env.KUBECONFIG || join(homedir(), '.kube/config')).split(delimiter);
  const found: string[] = [];
  const merged = { clusters: [] as Fields[], users: [] as Fields[], contexts: [] as Fields[] };
  let current = context;
  for (const path of paths.filter(Boolean).map((one) => resolve(one))) {
    const content = await readSmallFile(path);
    if ('failure' in content && content.missing && !kubeconfig) continue;
    if ('failure' in content) throw kubeconfigError(path, `cannot be read (${content.failure})`);
    found.push(path);
    try {
      const root = parseYaml(content.text);
      current ??= text(root, 'current-context');
      for (const [kind, entries] of Object.entries(merged)) {
        const added = list(root, kind).filter(({ name }) => !entries.some((earlier) => earlier.name === name));
        // The first file's folder is that of the merged whole.
        if (found.length > 1) for (const entry of added) anchor(entry.cluster ?? entry.user, dirname(path));
        entries.push(...added);
      }
    } catch (error) {
      throw error instanceof InputError ? kubeconfigError(path, error.message) : error;
    }
  }
  const [first] = found;
  if (first === undefined) return podCredentials(log);
  return CredentialFiles.open(first, log, {
    kubeconfigText: JSON.stringify({ ...merged, 'current-context': current }),
  });
}

/** A relative path is relative to the file that holds it. */
function anchor(fields: unknown, directory: string): void {
  if (!isFields(fields)) return;
  for (const field of PATH_FIELDS) {
    const path = text(fields, field);
    if (path) Object.assign(fields, { [field]: resolve(directory, path) });
  }
  const command = isFields(fields.exec) ? text(fields.exec, 'command') : undefined;
  if (command?.includes('/')) Object.assign(fields.exec as Fields, { command: resolve(directory, command) });
}
