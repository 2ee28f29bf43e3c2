import { isIPv6 } from 'node:net';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { kubeconfigFlag, proxyFlags, rootDirFlag } from './flags.js';
import type { ServeOptions } from './serve.js';

type Options = Pick<ServeOptions, 'kubeconfig' | 'rootDir' | 'bindProxyAddress' | 'proxySecurePort' | 'tlsCertFile'>;

export function addKubeconfigCommand(program: Command): void {
  const command = program.command('kubeconfig').description('print the kubeconfig that points kubelet at the hub');
  for (const option of [kubeconfigFlag(), rootDirFlag(), ...proxyFlags()]) command.addOption(option);
  command.action(async ({ kubeconfig, rootDir, bindProxyAddress, proxySecurePort, tlsCertFile }: Options) => {
    const { kubeletKubeconfig } = await import('../identity/kubelet-kubeconfig.js');
    const host = ['0.0.0.0', '::'].includes(bindProxyAddress) ? '127.0.0.1' : bindProxyAddress;
    const server = `https://${isIPv6(host) ? `[${host}]` : host}:${proxySecurePort}`;
    process.stdout.write(
      await kubeletKubeconfig({ kubeconfig, rootDir: resolve(rootDir), server, certFile: tlsCertFile }),
    );
  });
}
