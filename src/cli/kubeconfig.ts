import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { ServeOptions } from '../hub/settings.js';
import { hubUrlOf } from '../hub/settings.js';
import { kubeconfigFlag, proxyFlags, rootDirFlag } from './flags.js';

type Options = Pick<ServeOptions, 'kubeconfig' | 'rootDir' | 'bindProxyAddress' | 'proxySecurePort' | 'tlsCertFile'>;

export function addKubeconfigCommand(program: Command): void {
  const command = program.command('kubeconfig').description('print the kubeconfig that points kubelet at the hub');
  for (const option of [kubeconfigFlag(), rootDirFlag(), ...proxyFlags()]) command.addOption(option);
  command.action(async ({ kubeconfig, rootDir, bindProxyAddress, proxySecurePort, tlsCertFile }: Options) => {
    const { kubeletKubeconfig } = await import('../pki/kubelet-kubeconfig.js');
    const server = hubUrlOf({ bindProxyAddress, proxySecurePort });
    process.stdout.write(
      await kubeletKubeconfig({ kubeconfig, rootDir: resolve(rootDir), server, certFile: tlsCertFile }),
    );
  });
}
