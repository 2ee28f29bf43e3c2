import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { eventually } from '../eventually.js';

const MAX_OUTPUT_BYTES = 256 * 1024 * 1024;
// Most checks start a program such as kubectl, which takes CPU from what is being waited for.
const POLL_MS = 400;

export interface RunOptions {
  input?: string | Buffer;
  env?: NodeJS.ProcessEnv;
  timeoutMs?: number;
}

/** Runs a command to its end and returns its stdout. A failure's message holds the command and its stderr. */
export function run(command: string, args: string[], options: RunOptions = {}): Promise<string> {
  const { input, env, timeoutMs = 120_000 } = options;
  return new Promise((resolve, reject) => {
    const child = execFile(
      command,
      args,
      { env: { ...process.env, ...env }, timeout: timeoutMs, killSignal: 'SIGKILL', maxBuffer: MAX_OUTPUT_BYTES },
      (error, stdout, stderr) => (error ? reject(Object.assign(error, { stdout, stderr })) : resolve(stdout)),
    );
    // A command that exits before it has read its input is judged by its exit code.
    child.stdin?.on('error', () => {}).end(input);
  });
}

/** `eventually` with the patience that real programs need. Anything falsy is not yet a result. */
export function waitFor<T>(what: string, check: () => T | Promise<T>, timeoutMs = 120_000): Promise<NonNullable<T>> {
  const result = eventually(async () => (await check()) || false, { what, timeoutMs, intervalMs: POLL_MS });
  return result as Promise<NonNullable<T>>;
}

export function logTail(file: string, lines = 20): string {
  return `--- ${basename(file)}\n${readFileSync(file, 'utf8').trimEnd().split('\n').slice(-lines).join('\n')}`;
}

/** A server that logs to a file, and that the kernel kills if this process dies. */
export class Daemon {
  #child?: ChildProcess;

  constructor(
    readonly command: string[],
    readonly logFile: string,
    private readonly isReady: () => Promise<unknown>,
  ) {}

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  async start(): Promise<void> {
    const log = openSync(this.logFile, 'a');
    const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...this.command], { stdio: ['ignore', log, log] });
    closeSync(log);
    await once(child, 'spawn');
    this.#child = child;
    try {
      await waitFor('it to be ready', () => hasExited(child) || this.isReady());
      if (hasExited(child)) throw new Error(`It exited with ${child.exitCode ?? child.signalCode}`);
    } catch (cause) {
      throw new Error(`${this.command[0]} did not start.\n${logTail(this.logFile)}`, { cause });
    }
  }

  /** SIGKILL, because a graceful API server waits up to a minute for its watches. */
  async stop(): Promise<void> {
    const child = this.#child;
    if (!child || hasExited(child)) return;
    child.kill('SIGKILL');
    await once(child, 'exit');
  }
}

const hasExited = (child: ChildProcess) => child.exitCode !== null || child.signalCode !== null;

/** Runs a clean-up command when the returned function is called, or when this process ends in any way, SIGKILL too. */
export function deferCleanup(command: string[]): () => Promise<void> {
  // The shell waits for the end of its input, which the kernel closes for us. Detached, so that Ctrl-C spares it.
  const janitor = spawn('sh', ['-c', 'read -r _; exec "$@"', 'sh', ...command], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  janitor.unref();
  const exit = once(janitor, 'exit');
  return async () => {
    janitor.ref();
    janitor.stdin.end();
    const [code] = await exit;
    if (code !== 0) throw new Error(`Clean-up failed with ${code}. Run it by hand to see why: ${command.join(' ')}`);
  };
}
