import { join } from 'node:path';
import { waitFor } from '../real/processes.js';
import { HOLDFAST, HUB_POD_ADDRESS, HUB_ROOT_DIR } from './layout.js';
import type { Machine } from './machine.js';
import { Service } from './service.js';

export interface HubSettings {
  /** Flags for `holdfast serve`, after --kubeconfig, --root-dir and --pod-address. The ports must stay the default. */
  args: string[];
  /** False leaves out --pod-address. */
  podAddress: boolean;
  /** How to run `holdfast`: this checkout's build, unless a test installs another. */
  command: string[];
}

/** `holdfast serve` on the edge. A change to `settings` takes effect at its next start. */
export class HubService extends Service {
  readonly #location: string[];

  constructor(
    private readonly edge: Machine,
    labDir: string,
    readonly settings: HubSettings = { args: [], podAddress: true, command: HOLDFAST },
  ) {
    const location = ['--kubeconfig', join(labDir, 'kubelet.conf'), '--root-dir', HUB_ROOT_DIR];
    super(edge, join(labDir, 'log', 'hub.log'), () => [
      ...settings.command,
      'serve',
      ...location,
      ...(settings.podAddress ? ['--pod-address', HUB_POD_ADDRESS] : []),
      ...settings.args,
    ]);
    this.#location = location;
  }

  /** The body of a 200 from the admin port. Any other answer throws. */
  admin(path: string): Promise<string> {
    return this.edge.run(['busybox', 'wget', '-qO-', `http://127.0.0.1:10267${path}`]);
  }

  async status() {
    return JSON.parse(await this.admin('/v1/status'));
  }

  async ready(): Promise<void> {
    await waitFor('the hub to be ready', () => this.admin('/v1/readyz').then(() => true));
  }

  /** Runs another `holdfast` command on the edge, and returns its stdout. */
  cli(args: string[]): Promise<string> {
    return this.edge.run([...this.settings.command, ...args]);
  }

  kubeconfig(): Promise<string> {
    return this.cli(['kubeconfig', ...this.#location]);
  }
}
