import { resolve } from 'node:path';
import type { Command } from 'commander';
import { addressText } from '../base/address.js';
import type { ServeOptions } from '../hub/settings.js';
import { isEveryAddress } from '../hub/settings.js';
import { kubeconfigFlag, proxyFlags, rootDirFlag } from './flags.js';

type Options = Pick<ServeOptions, 'kubeconfig' | 'rootDir' | 'bindProxyAddress' | 'proxySecurePort' | 'tlsCertFile'>;

export function addKubeconfigCommand(program: Command): void {
  const command = program.command('kubeconfig').description('print the kubeconfig that points kubelet at the hub');
  for (const option of [kubeconfigFlag(), rootDirFlag(), ...proxyFlags()]) command.addOption(option);
  command.action(async ({ kubeconfig, rootDir, bindProxyAddress, proxySecurePort, tlsCertFile }: Options) => {
    const { kubeletKubeconfig } = await import('../pki/kubelet-kubeconfig.js');
    const host = isEveryAddress(bindProxyAddress) ? '127.0.0.1' : bindProxyAddress;
    const server = `https://${addressText({ host, port: proxySecurePort })}`;
    process.stdout.write(
      await kubeletKubeconfig({ kubeconfig, rootDir: resolve(rootDir), server, certFile: tlsCertFile }),
    );
  });
}
