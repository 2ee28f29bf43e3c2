import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { createServer, isIP } from 'node:net';
import { join } from 'node:path';
import type { Status } from '../../admin/status.js';
import { InputError } from '../../base/input-error.js';
import type { Variables } from '../../base/unit-file.js';
import { SUPPORTED_SERVERS } from '../../filters/filter.js';
import { bind } from '../../hub/ports.js';
import { hubUrlOf, type ServeOptions } from '../../hub/settings.js';
import { isBefore, parseServerVersion } from '../../kube/server-version.js';
import { joinCluster } from '../../membership/bootstrap.js';
import { ContainerRuntime } from '../../node/machine/container-runtime.js';
import { type KubeletConfig, readKubeletConfig } from '../../node/machine/kubelet-config.js';
import { runtimeEndpoint } from '../../node/machine/machine-check.js';
import { kubeletKubeconfig } from '../../pki/kubelet-kubeconfig.js';
import { OUT_OF_SITE } from '../../site/member.js';
import { BOOT_CONDITION } from '../../sync/hub-facts.js';
import type { Joining, Node, PodMove, PodRestart, Running } from '../node.js';
import { Cluster } from './cluster.js';
import { apiClusterIp, PodMover } from './pods.js';

const HEALTHZ_TIMEOUT_MS = 30_000;

export class RunningNode implements Running {
  readonly #pods: PodMover;

  constructor(
    private readonly node: Node,
    readonly options: ServeOptions,
    readonly status: () => Promise<Status>,
  ) {
    this.#pods = new PodMover(node, options, async (work) => {
      const runtime = new ContainerRuntime(await runtimeEndpoint(options));
      await work(runtime).finally(() => runtime.close());
    });
  }

  async checkPorts(): Promise<void> {
    const { bindProxyAddress, proxySecurePort, bindAddress, servePort } = this.options;
    await bind('HOLDFAST_PROXY_SECURE_PORT', bindProxyAddress, proxySecurePort, tryPort);
    await bind('HOLDFAST_SERVE_PORT', bindAddress, servePort, tryPort);
  }

  checkCluster(): Promise<string> {
    const { podAddress, kubeconfig } = this.options;
    return Cluster.use(this.options, async (cluster) => {
      const { gitVersion } = await cluster.ask<{ gitVersion: string }>('/version');
      const [version, { from }] = [parseServerVersion(gitVersion), SUPPORTED_SERVERS];
      if (version && isBefore(version, from)) {
        throw new InputError(`Kubernetes ${gitVersion} is too old; the hub needs ${from.major}.${from.minor} or later`);
      }
      const { host } = await apiClusterIp(cluster);
      if (podAddress && isIP(podAddress) !== isIP(host)) {
        const cure = `add --set HOLDFAST_POD_ADDRESS=${isIP(host) === 6 ? 'fd00::2:1' : '169.254.2.1'}`;
        throw new InputError(
          `the pod address ${podAddress} is not of the family of the API's ClusterIP, ${host}; ${cure}`,
        );
      }
      return `  Kubernetes ${gitVersion} answers ${cluster.nodeName}, with ${kubeconfig}`;
    });
  }

  async askKubelet(flags: Variables): Promise<void> {
    const config = await this.#kubeletConfig();
    const port = Number(flags['healthz-port'] ?? config.healthzPort ?? 10248);
    if (port === 0) return;
    const host = flags['healthz-bind-address'] ?? config.healthzBindAddress ?? '127.0.0.1';
    const request = get({
      host,
      port,
      path: '/healthz',
      agent: false,
      signal: AbortSignal.timeout(HEALTHZ_TIMEOUT_MS),
    });
    const [reply] = (await once(request, 'response').catch(({ code }: NodeJS.ErrnoException) => {
      throw new Error(`its /healthz on port ${port} does not answer (${code})`);
    })) as [IncomingMessage];
    if (reply.resume().statusCode !== 200) throw new Error(`its /healthz answers ${reply.statusCode}`);
  }

  kubeletKubeconfig(): Promise<string> {
    const { kubeconfig, rootDir, tlsCertFile } = this.options;
    return kubeletKubeconfig({ kubeconfig, rootDir, server: hubUrlOf(this.options), certFile: tlsCertFile });
  }

  podsToRestart(move: PodMove): Promise<PodRestart[]> {
    return this.#pods.find(move);
  }

  restartPod(pod: PodRestart, move: PodMove): Promise<void> {
    return this.#pods.restart(pod, move);
  }

  async unmarkNode(): Promise<void> {
    const status = { conditions: [{ type: BOOT_CONDITION, $patch: 'delete' }] };
    // A Node's status subresource takes annotations too.
    const json = { metadata: { annotations: OUT_OF_SITE }, status };
    const patch = { method: 'PATCH', type: 'application/strategic-merge-patch+json', json };
    await Cluster.use(this.options, (cluster) => cluster.ask(`/api/v1/nodes/${cluster.nodeName}/status`, patch));
  }

  async join({ server, ca, token }: Joining, nodeName: string): Promise<void> {
    const { kubeconfig, kubeletCertDir: certDir, serverAddr: servers } = this.options;
    const { timeoutMs, say } = this.node;
    const onWaiting = (what: string): void => say(`  ${what}`);
    await joinCluster({ cluster: { server, ca }, token, nodeName, kubeconfig, certDir, servers, timeoutMs, onWaiting });
  }

  kubeadmKubeletConfig(): Promise<string> {
    return Cluster.use(this.options, async (cluster) => {
      const url = '/api/v1/namespaces/kube-system/configmaps/kubelet-config';
      const { data } = await cluster.ask<{ data: { kubelet: string } }>(url).catch((error: Error) => {
        throw new Error(`${error.message}; write the file that kubelet's --config names, and try again`);
      });
      return data.kubelet;
    });
  }

  /** The verdict names a configuration that cannot be read. kubelet's defaults serve until then. */
  #kubeletConfig(): Promise<KubeletConfig> {
    const { kubeletRootDir, kubeletConfig = [join(kubeletRootDir, 'config.yaml')] } = this.options;
    return readKubeletConfig(kubeletConfig).catch(() => ({}));
  }
}

async function tryPort(host: string, port: number): Promise<number> {
  const server = createServer();
  await once(server.listen({ host, port }), 'listening');
  await once(server.close(), 'close');
  return port;
}
