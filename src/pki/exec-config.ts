import { resolve } from 'node:path';
import { InputError } from '../base/input-error.js';
import { type Fields, isFields, isTrue, list, text, texts } from './kubeconfig-fields.js';

const V1 = 'client.authentication.k8s.io/v1';
const V1_BETA1 = 'client.authentication.k8s.io/v1beta1';
const CLUSTER_EXTENSION = 'client.authentication.k8s.io/exec';

/** A kubeconfig's exec plugin. */
export interface ExecConfig {
  readonly apiVersion: string;
  /** An absolute path, or a name to look up in PATH. */
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly installHint: string | undefined;
  /** With provideClusterInfo: the fields of `spec.cluster` that the hub reads for no other purpose. */
  readonly clusterInfo: Fields | undefined;
}

export function readExecConfig(given: unknown, cluster: Fields, directory: string): ExecConfig {
  const exec = isFields(given) ? given : {};
  const command = text(exec, 'command');
  if (command === undefined) throw new InputError('exec has no command; name the plugin');
  const apiVersion = text(exec, 'apiVersion');
  if (apiVersion !== V1 && apiVersion !== V1_BETA1) {
    throw new InputError(`exec has no apiVersion that is supported; set it to ${V1} or ${V1_BETA1}`);
  }
  const mode = text(exec, 'interactiveMode') ?? (apiVersion === V1_BETA1 ? 'IfAvailable' : undefined);
  if (mode !== 'Never' && mode !== 'IfAvailable') {
    throw new InputError('an exec plugin gets no terminal; set interactiveMode to Never or IfAvailable');
  }
  const env = list(exec, 'env').map((variable) => {
    const name = text(variable, 'name');
    if (name === undefined) throw new InputError("a variable in exec's env has no name; give it one");
    return [name, text(variable, 'value') ?? ''];
  });
  return {
    apiVersion,
    command: command.includes('/') ? resolve(directory, command) : command,
    args: texts(exec, 'args'),
    env: Object.fromEntries(env),
    installHint: text(exec, 'installHint'),
    clusterInfo: isTrue(exec.provideClusterInfo) ? clusterInfo(cluster) : undefined,
  };
}

function clusterInfo(cluster: Fields): Fields {
  return {
    server: cluster.server,
    'disable-compression': isTrue(cluster['disable-compression']) || undefined,
    config: list(cluster, 'extensions').find(({ name }) => name === CLUSTER_EXTENSION)?.extension ?? null,
  };
}
