import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../test/support/eventually.js';

const QUIET_WINDOW_MS = 250;
const QUIET_CPU_MS = 4;

/** What Linux has counted for one process. */
export class Usage {
  constructor(private readonly pid: number) {}

  /** All threads, user and system. The scheduler counts nanoseconds, where /proc/PID/stat counts 10 ms ticks. */
  get cpuMs(): number {
    const nanoseconds = (thread: string) => Number.parseInt(this.#read(`task/${thread}/schedstat`), 10);
    return readdirSync(`/proc/${this.pid}/task`).reduce((sum, thread) => sum + nanoseconds(thread), 0) / 1e6;
  }

  get residentMiB(): number {
    return this.#field('status', 'VmRSS') / 1024;
  }

  get peakResidentMiB(): number {
    return this.#field('status', 'VmHWM') / 1024;
  }

  /** Whole pages, as the disk gets them. The file system's own journal is not counted. */
  get writtenBytes(): number {
    return this.#field('io', 'write_bytes');
  }

  /** Waits for the work that a hub does after it has answered. */
  async settle(): Promise<void> {
    const isQuiet = async () => {
      const { cpuMs, writtenBytes } = this;
      await sleep(QUIET_WINDOW_MS);
      return this.cpuMs - cpuMs < QUIET_CPU_MS && this.writtenBytes === writtenBytes;
    };
    await eventually(isQuiet, { timeoutMs: 120_000, intervalMs: 0, what: `process ${this.pid} to go quiet` });
  }

  #read(file: string): string {
    return readFileSync(`/proc/${this.pid}/${file}`, 'utf8');
  }

  #field(file: string, name: string): number {
    const value = new RegExp(`^${name}:\\s*(\\d+)`, 'm').exec(this.#read(file))?.[1];
    if (value === undefined) throw new Error(`/proc/${this.pid}/${file} has no ${name}`);
    return Number(value);
  }
}
