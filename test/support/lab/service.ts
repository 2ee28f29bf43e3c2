import type { ChildProcess } from 'node:child_process';
import { closeSync, existsSync, openSync, readFileSync } from 'node:fs';
import type { Machine } from './machine.js';

const RESTART_DELAY_MS = 1000;

/** A process on one of the lab's machines that is restarted whenever it exits, as systemd would do it. */
export class Service {
  /** How many times it has been started, over all boots. */
  starts = 0;
  /** False until `start()`, and after `stop()`. A reboot leaves it as it is. */
  enabled = false;
  /** Descriptors of this process that it is given as 3, 4 and so on. */
  inherited: number[] = [];
  #child?: ChildProcess;
  #restart?: NodeJS.Timeout;

  constructor(
    private readonly machine: Machine,
    readonly logFile: string,
    /** Asked at each start. A test may put another in its place. */
    public command: () => string[],
  ) {}

  /** Does nothing if it is running. */
  start(): void {
    this.enabled = true;
    clearTimeout(this.#restart);
    if (this.#child || this.machine.pid === undefined) return;
    const log = openSync(this.logFile, 'a');
    this.#child = this.machine.spawn(this.command(), ['ignore', log, log, ...this.inherited]);
    closeSync(log);
    this.starts += 1;
    this.#child.once('exit', () => {
      this.#child = undefined;
      if (this.enabled && this.machine.pid !== undefined) {
        this.#restart = setTimeout(() => this.start(), RESTART_DELAY_MS).unref();
      }
    });
  }

  /** Ends it for good, reboots included. */
  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    this.enabled = false;
    clearTimeout(this.#restart);
    await this.kill(signal);
  }

  /** A crash: it comes back by itself a second later. */
  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    if (this.#child) await this.machine.signal(this.#child, signal);
  }

  async restart(): Promise<void> {
    await this.stop();
    this.start();
  }

  log(): string {
    return existsSync(this.logFile) ? readFileSync(this.logFile, 'utf8') : '';
  }
}
