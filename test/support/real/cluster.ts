import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { reservePort } from '../ports.js';
import { type ClusterAccess, ClusterClient, uniqueName } from './cluster-client.js';
import { apiServerFlags, controllerManagerFlags, etcdFlags, writeControlPlaneFiles } from './control-plane.js';
import { Daemon, deferCleanup, run } from './processes.js';
import { program } from './programs.js';
import { MAIN_VERSION, type Version } from './versions.js';

export interface ClusterOptions {
  version?: Version;
  /** A release of etcd other than the newest. With 3.4, the watch cache refuses streaming lists. */
  etcdRelease?: string;
  /** Extra flags for kube-apiserver. */
  args?: string[];
  /**
   * Also run kube-controller-manager, with these extra flags if any. Without it nothing makes default service
   * accounts, so their admission plugin is off too and pods are stored as they were written.
   */
  controllerManager?: boolean | string[];
}

/** Starts a real etcd and kube-apiserver on loopback. They end with `stop()`, or with this process. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const { version = MAIN_VERSION, etcdRelease, args = [], controllerManager = false } = options;
  const etcdProgram = await program('etcd', etcdRelease);
  const serverProgram = await program('kube-apiserver', version);
  const managerProgram = controllerManager && (await program('kube-controller-manager', version));

  const dir = await mkdtemp(join(tmpdir(), 'holdfast-cluster-'));
  const removeDir = deferCleanup(['rm', '-rf', dir]);
  const port = await reservePort();
  const etcdUrl = `http://127.0.0.1:${await reservePort()}`;
  const peerUrl = `http://127.0.0.1:${await reservePort()}`;
  const credentials = await writeControlPlaneFiles(dir, `https://127.0.0.1:${port}`);

  const etcd = new Daemon(
    [etcdProgram, ...etcdFlags(join(dir, 'etcd'), etcdUrl, peerUrl)],
    join(dir, 'etcd.log'),
    async () => (await fetch(`${etcdUrl}/health`)).ok,
  );
  const apiServer = new Daemon(
    [
      serverProgram,
      ...apiServerFlags(dir, etcdUrl),
      `--secure-port=${port}`,
      '--bind-address=127.0.0.1',
      '--advertise-address=127.0.0.1',
      '--endpoint-reconciler-type=none',
      ...(version === '1.16' ? ['--insecure-port=0'] : []),
      ...(controllerManager ? [] : ['--disable-admission-plugins=ServiceAccount']),
      ...args,
    ],
    join(dir, 'kube-apiserver.log'),
    async () => {
      const { statusCode, body } = await cluster.pool.request({ method: 'GET', path: '/readyz' });
      await body.dump();
      return statusCode === 200 && cluster.request('GET', '/api/v1/namespaces/default/services/kubernetes');
    },
  );
  const manager = managerProgram
    ? new Daemon(
        [
          managerProgram,
          ...controllerManagerFlags(dir),
          ...(version === '1.16' || version === '1.20' ? ['--port=0'] : []),
          ...(controllerManager === true ? [] : controllerManager),
        ],
        join(dir, 'kube-controller-manager.log'),
        () => cluster.request('GET', '/api/v1/namespaces/default/serviceaccounts/default'),
      )
    : undefined;

  const cluster: Cluster = new Cluster(
    { version, port, dir, etcdUrl, ...credentials },
    { etcd, apiServer, manager, removeDir },
  );
  try {
    for (const daemon of [etcd, apiServer, manager]) await daemon?.start();
  } catch (error) {
    await cluster.stop();
    throw error;
  }
  return cluster;
}

interface Parts {
  etcd: Daemon;
  apiServer: Daemon;
  manager: Daemon | undefined;
  removeDir: () => Promise<void>;
}

/** A cluster of one's own, which may be stopped and taken back in time. */
export class Cluster extends ClusterClient {
  constructor(
    access: ClusterAccess,
    private readonly parts: Parts,
  ) {
    super(access);
  }

  stopApiServer(): Promise<void> {
    return this.parts.apiServer.stop();
  }

  startApiServer(): Promise<void> {
    return this.parts.apiServer.start();
  }

  /** Restarts the API server as another version, on the same port and etcd. `version` and `kubectl` stay as they are. */
  async upgrade(version: Version): Promise<void> {
    const { apiServer } = this.parts;
    apiServer.command[0] = await program('kube-apiserver', version);
    await apiServer.stop();
    await apiServer.start();
  }

  /** Saves etcd's state, and returns the file for `restore`. */
  async snapshot(): Promise<string> {
    const file = join(this.access.dir, `${uniqueName('snapshot')}.db`);
    await this.#etcdctl('snapshot', 'save', file);
    return file;
  }

  /** Restores as an operator would, so resource versions really go back. The API server restarts on the same port. */
  async restore(snapshot: string): Promise<void> {
    const { etcd, apiServer } = this.parts;
    const dataDir = join(this.access.dir, 'etcd');
    await apiServer.stop();
    await etcd.stop();
    await rm(dataDir, { recursive: true });
    await run(await program('etcdutl'), ['snapshot', 'restore', snapshot, `--data-dir=${dataDir}`]);
    await etcd.start();
    await apiServer.start();
  }

  /** Drops etcd's history before a version. Reads that bypass the watch cache then get 410 for anything older. */
  async compact(resourceVersion: string): Promise<void> {
    await this.#etcdctl('compact', resourceVersion);
  }

  async stop(): Promise<void> {
    const { etcd, apiServer, manager, removeDir } = this.parts;
    await Promise.all([this.pool.destroy(), manager?.stop(), apiServer.stop(), etcd.stop()]);
    await removeDir();
  }

  async #etcdctl(...args: string[]): Promise<void> {
    await run(await program('etcdctl'), [`--endpoints=${this.access.etcdUrl}`, ...args]);
  }
}
