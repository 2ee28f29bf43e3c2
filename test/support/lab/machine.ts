import { type ChildProcess, type ChildProcessWithoutNullStreams, type StdioOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { type RunOptions, run } from '../real/processes.js';
import { script } from './layout.js';

export const SYSTEM_PATH = `${dirname(process.execPath)}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin`;
// Go's programs start with less CPU when they collect garbage less often.
const ENVIRONMENT = [`PATH=${SYSTEM_PATH}`, 'GOGC=400'];

/** The kernel kills the command if this process dies, and none of the user's settings, such as a proxy, reach it. */
const tethered = (command: string[]) => ['--pdeathsig', 'KILL', 'env', '-i', ...ENVIRONMENT, ...command];

export const runOnHost = (command: string[], options?: RunOptions) => run('setpriv', tethered(command), options);

/** A set of namespaces, held open by one process, in which commands can be run. */
export abstract class Machine {
  #holder?: ChildProcess;
  readonly #children = new Set<ChildProcess>();
  /** A process inside the namespaces, while the machine is on. */
  pid: number | undefined;

  protected abstract holderCommand(): string[];
  protected abstract enterCommand(pid: number): string[];
  /** The id of the command that a child of ours runs inside the machine. */
  protected abstract innerPid(child: ChildProcess): Promise<number>;

  async powerOn(): Promise<void> {
    const holder = spawn('setpriv', tethered(this.holderCommand()));
    this.#holder = holder;
    const errors = text(holder.stderr);
    const ready = await Promise.race([once(holder.stdout, 'data'), errors]);
    if (typeof ready === 'string') throw new Error(`The lab's namespaces could not be set up: ${ready}`);
    this.pid = await this.innerPid(holder);
  }

  async powerOff(): Promise<void> {
    const holder = this.#holder;
    this.pid = undefined;
    if (holder) await this.signal(holder, 'SIGKILL');
    await Promise.all([...this.#children].map((child) => this.signal(child, 'SIGKILL')));
  }

  /** Runs a command to its end and returns its stdout. */
  async run(command: string[], options: Omit<RunOptions, 'env'> = {}): Promise<string> {
    return runOnHost(this.#inside(command), options);
  }

  /** Starts a command whose streams the caller reads and writes. It ends with the machine at the latest. */
  spawn(command: string[], stdio: StdioOptions = 'pipe'): ChildProcessWithoutNullStreams {
    const child = spawn('setpriv', tethered(this.#inside(command)), { stdio });
    this.#children.add(child);
    child.once('exit', () => this.#children.delete(child));
    return child as ChildProcessWithoutNullStreams;
  }

  /** Signals a spawned command and waits for it to exit. */
  async signal(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
    if (child.exitCode !== null || child.signalCode !== null) return;
    const exit = once(child, 'exit');
    try {
      process.kill(await this.innerPid(child), signal);
    } catch {
      child.kill('SIGKILL'); // The command has not begun yet, or has just ended.
    }
    await exit;
  }

  #inside(command: string[]): string[] {
    if (this.pid === undefined) throw new Error(`Cannot run ${command[0]}: the machine is off`);
    return [...this.enterCommand(this.pid), ...command];
  }
}

/** Only a network namespace: it shares this machine's files. */
export class NetworkMachine extends Machine {
  constructor(private readonly setUp: string) {
    super();
  }

  protected holderCommand() {
    return ['unshare', '--net', 'sh', '-ec', `${this.setUp}; echo ready; exec sleep infinity`];
  }

  protected enterCommand(pid: number) {
    return ['nsenter', `--target=${pid}`, '--net'];
  }

  protected async innerPid(child: ChildProcess) {
    return Number(child.pid);
  }
}

/** Has its own processes, mounts and cgroups as well, so cutting its power takes containers and tmpfs volumes along. */
export class EdgeMachine extends Machine {
  constructor(
    protected readonly dir: string,
    readonly name: string,
  ) {
    super();
  }

  protected holderCommand() {
    return [...script('power-on'), this.dir, this.name];
  }

  protected enterCommand(pid: number) {
    return [...script('enter-edge'), this.dir, String(pid)];
  }

  /** Entering a PID namespace takes a fork. */
  protected async innerPid(child: ChildProcess) {
    return Number(await run('pgrep', ['--parent', String(child.pid)]));
  }
}
