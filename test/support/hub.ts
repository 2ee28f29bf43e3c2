import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { shortId } from '../../src/base/short-id.js';
import { eventually } from './eventually.js';
import { type FakeMachine, startFakeMachine } from './fake/machine.js';
import type { Json } from './fake/objects.js';
import { reservePort } from './ports.js';
import { copySharedPki } from './shared-pki.js';

export const HOLDFAST_BIN = fileURLToPath(new URL('../../dist/cli/holdfast.cjs', import.meta.url));
/** How long the hub may take to start, to stop or to run a command, on a busy machine. */
const PATIENCE_MS = 90_000;
/** The hub's jitter comes from `Math.random()`, which V8 seeds from a flag. It takes 0 to mean no seed. */
const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);

/** Keeps this machine's own proxy variables from a program under test. */
export const NO_PROXIES = { HTTPS_PROXY: '', https_proxy: '', NO_PROXY: '', no_proxy: '' };

const running = new Set<ChildProcess>();
// A test that fails half-way must not leave a hub behind.
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
});

function spawnHoldfast(
  args: string[],
  env?: NodeJS.ProcessEnv,
  cwd?: string,
  command = [process.execPath, `--random-seed=${SEED}`, HOLDFAST_BIN],
) {
  if (!existsSync(HOLDFAST_BIN)) throw new Error(`${HOLDFAST_BIN} is missing: run "npm run build" first`);
  const child = spawn(command[0], [...command.slice(1), ...args], {
    cwd,
    // No test may reach this machine's own kubelet or container runtime.
    env: {
      ...process.env,
      ...NO_PROXIES,
      HOLDFAST_UNIT: '/dev/null',
      HOLDFAST_KUBELET_ROOT_DIR: '/nonexistent',
      HOLDFAST_KUBELET_CERT_DIR: '/nonexistent',
      ...env,
    },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  running.add(child);
  const exited = once(child, 'close').then(([code]): number | null => {
    running.delete(child);
    return code;
  });
  return { child, exited };
}

/** Runs a command to its end. `code` is null if it had to be killed. */
export async function runHoldfast(args: string[], options: { env?: NodeJS.ProcessEnv; cwd?: string } = {}) {
  const { child, exited } = spawnHoldfast(args, options.env, options.cwd);
  const timer = setTimeout(() => child.kill('SIGKILL'), PATIENCE_MS);
  const [code, stdout, stderr] = await Promise.all([exited, text(child.stdout), text(child.stderr)]);
  clearTimeout(timer);
  return { code, stdout, stderr };
}

export interface HubOptions {
  /** A path. */
  kubeconfig: string;
  /** More flags for `serve`. */
  args?: string[];
  env?: NodeJS.ProcessEnv;
  /** How to run `holdfast`, if not from this checkout's build. */
  command?: string[];
  /** How long it may take to listen, for a command that is emulated. */
  patienceMs?: number;
  /** By default a temporary directory, which `close()` removes. */
  rootDir?: string;
}

/** The built `holdfast serve` as a child process. It keeps its directory and ports from one start to the next. */
export class Hub {
  port = 0;
  adminPort = 0;
  /** The PEM of the hub's own CA; empty if it made none. */
  ca = '';
  /** The parsed log records of every start. */
  readonly logs: Json[] = [];
  /** Everything that it printed, as text. */
  output = '';
  /** What it takes for kubelet's directory and the container runtime. There from the first start. */
  machine!: FakeMachine;

  #options: HubOptions;
  #process?: ReturnType<typeof spawnHoldfast>;

  constructor(
    options: HubOptions,
    readonly rootDir: string,
  ) {
    this.#options = options;
  }

  get url(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  get adminUrl(): string {
    return `http://127.0.0.1:${this.adminPort}`;
  }

  get caFile(): string {
    return join(this.rootDir, 'pki', 'ca.crt');
  }

  get pid(): number | undefined {
    return this.#process?.child.pid;
  }

  get running(): boolean {
    return this.#process !== undefined && running.has(this.#process.child);
  }

  /** Resolves when the hub listens. `changes` replace the earlier options from now on. */
  async start(changes: Partial<Omit<HubOptions, 'rootDir'>> = {}): Promise<void> {
    if (this.running) throw new Error('The hub is already running: stop or kill it first');
    this.#options = { ...this.#options, ...changes };
    const { kubeconfig, args = [], env, command, patienceMs = PATIENCE_MS } = this.#options;
    this.port ||= await reservePort();
    this.adminPort ||= await reservePort();
    this.machine ??= await startFakeMachine();
    const ports = ['--proxy-secure-port', `${this.port}`, '--serve-port', `${this.adminPort}`];
    const [firstLog, firstOutput] = [this.logs.length, this.output.length];
    this.#process = spawnHoldfast(
      ['serve', '--kubeconfig', kubeconfig, '--root-dir', this.rootDir, ...ports, ...args],
      { HOLDFAST_KUBELET_ROOT_DIR: this.machine.dir, ...env },
      undefined,
      command,
    );
    for (const input of [this.#process.child.stdout, this.#process.child.stderr]) {
      createInterface({ input }).on('line', (line) => {
        this.output += `${line}\n`;
        if (line.startsWith('{"') && line.endsWith('}')) this.logs.push(JSON.parse(line));
      });
    }
    const listening = () => this.logs.slice(firstLog).find((record) => record.msg === 'listening');
    try {
      await eventually(() => !!listening() || !this.running, { timeoutMs: patienceMs, what: 'the hub to listen' });
      if (!this.running) throw new Error(`it exited with code ${await this.#process.exited}`);
    } catch (cause) {
      await this.kill();
      throw new Error(`The hub did not start. ${cause}\n${this.output.slice(firstOutput)}`, { cause });
    }
    this.ca = existsSync(this.caFile) ? await readFile(this.caFile, 'utf8') : '';
  }

  /** Sends SIGTERM and gives the exit code, which is null if the hub had to be killed after all. */
  async stop(): Promise<number | null> {
    const child = this.#process?.child;
    child?.kill('SIGTERM');
    const timer = setTimeout(() => child?.kill('SIGKILL'), PATIENCE_MS);
    const code = await this.#process?.exited;
    clearTimeout(timer);
    return code ?? null;
  }

  async kill(): Promise<void> {
    this.#process?.child.kill('SIGKILL');
    await this.#process?.exited;
  }

  /** SIGKILL, unless it has already stopped, and then a new start. */
  async restart(changes?: Parameters<Hub['start']>[0]): Promise<void> {
    await this.kill();
    await this.start(changes);
  }

  /** Waits until it has logged `count` records with these fields. */
  async logged(fields: Record<string, unknown>, count = 1): Promise<void> {
    const matches = (record: Json) => Object.entries(fields).every(([key, value]) => record[key] === value);
    const what = `${count} log records like ${JSON.stringify(fields)}`;
    await eventually(() => this.logs.filter(matches).length >= count, { what });
  }

  /** Waits until the API server has told the hub whose token this is. Needs `--log-level=debug`. */
  reviewed(token: string): Promise<void> {
    return this.logged({ msg: 'reviewed a token', tokenId: shortId(token), verdict: 'user' });
  }

  /** A request to the admin port. */
  admin(path: string, init?: RequestInit): Promise<Response> {
    // A kept-alive connection would outlive a killed hub and fail the first request to the next one.
    return fetch(this.adminUrl + path, { headers: { connection: 'close' }, ...init });
  }

  async status(): Promise<Json> {
    const response = await this.admin('/v1/status');
    if (!response.ok) throw new Error(`GET /v1/status gave ${response.status}: ${await response.text()}`);
    return response.json();
  }

  async close(): Promise<void> {
    await this.kill();
    await this.machine?.close();
    if (!this.#options.rootDir) await rm(this.rootDir, { recursive: true, force: true });
  }
}

export async function startHub(options: HubOptions): Promise<Hub> {
  const hub = new Hub(options, options.rootDir ?? (await mkdtemp(join(tmpdir(), 'holdfast-hub-'))));
  try {
    if (!options.rootDir) await copySharedPki(hub.rootDir);
    await hub.start();
    return hub;
  } catch (error) {
    await hub.close();
    throw error;
  }
}
