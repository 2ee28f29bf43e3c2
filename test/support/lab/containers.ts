import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { uniqueName } from '../real/cluster-client.js';
import { waitFor } from '../real/processes.js';
import { onDisk } from './layout.js';
import type { Machine } from './machine.js';

/** The node's containers as containerd and the disk show them, which works with no cloud. */
export class Containers {
  constructor(
    private readonly edge: Machine,
    private readonly labDir: string,
  ) {}

  /** The ids of a pod's running containers, without its sandbox. A restarted container has a new id. */
  async running(pod: string, namespace = 'default'): Promise<string[]> {
    const labels = {
      'io.cri-containerd.kind': 'container',
      'io.kubernetes.pod.name': pod,
      'io.kubernetes.pod.namespace': namespace,
    };
    const filter = Object.entries(labels).map(([key, value]) => `labels."${key}"=="${value}"`);
    const ids = (await this.#ctr('containers', 'list', '--quiet', filter.join(','))).split('\n');
    const tasks = (await this.#ctr('tasks', 'list')).matchAll(/^(\w+)\s+\d+\s+RUNNING/gm);
    const running = new Set([...tasks].map((task) => task[1]));
    return ids.filter((id) => running.has(id));
  }

  /** Waits until a container of the pod runs, and returns its id. */
  waitUntilRunning(pod: string, namespace = 'default', timeoutMs?: number): Promise<string> {
    return waitFor(`${namespace}/${pod} to run`, async () => (await this.running(pod, namespace))[0], timeoutMs);
  }

  /** Runs a command in a pod that has one container, and returns its stdout. */
  async exec(pod: string, command: string[], namespace = 'default'): Promise<string> {
    const [id, ...others] = await this.running(pod, namespace);
    if (!id || others.length > 0) throw new Error(`${namespace}/${pod} does not have exactly one running container`);
    return this.#ctr('tasks', 'exec', '--exec-id', uniqueName('exec'), id, ...command);
  }

  /** What the pod's containers have printed, in the order of time, over the restarts whose logs kubelet has kept. */
  async logs(pod: string, namespace = 'default'): Promise<string> {
    const root = onDisk(this.labDir, '/var/log/pods');
    const files = (await readdir(root, { recursive: true })).filter(
      (path) => path.startsWith(`${namespace}_${pod}_`) && path.endsWith('.log'),
    );
    const texts = await Promise.all(files.map((path) => readFile(join(root, path), 'utf8')));
    // Each line is "TIME STREAM TAG text". The tag P marks a piece of a longer line.
    return texts
      .sort()
      .join('')
      .replace(/^\S+ \S+ ([FP]) (.*)\n/gm, (_, tag, line) => (tag === 'F' ? `${line}\n` : line));
  }

  #ctr(...args: string[]): Promise<string> {
    return this.edge.run(['ctr', '--namespace=k8s.io', ...args]);
  }
}
