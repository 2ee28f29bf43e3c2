import { isDeepStrictEqual } from 'node:util';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import { within } from '../base/timeout.js';
import type { Credential, CredentialSource } from './credential.js';
import { type Issued, PluginError, runPlugin } from './exec-plugin.js';
import { reasonOf } from './files.js';

// Requests wait for a run only in its first seconds. After that the cache answers them, and the run goes on.
const WAIT_MS = 5000;
// A credential is renewed in the background after this share of its life, so that no request has to wait.
const RENEW_AFTER = 0.8;
const FIRST_GAP_MS = 250;
const LONGEST_GAP_MS = 30_000;

/** What the hub shows the API server: the kubeconfig's own credential, or the latest from its exec plugin. */
export class Login {
  readonly #listeners: (() => void)[] = [];
  readonly #backoff = new Backoff(FIRST_GAP_MS, LONGEST_GAP_MS);
  #config: Credential;
  #held: (Issued & { readonly renewAtMs: number }) | undefined;
  #refused = false;
  #failure: string | undefined;
  /** Settles when the run that is under way has ended, or has been waited for long enough. */
  #run: Promise<unknown> | undefined;
  #nextRunMs = 0;

  constructor(
    files: CredentialSource,
    private readonly log: Log,
  ) {
    this.#config = files.current;
    files.onChange(() => {
      const [before, after] = [this.#config, files.current];
      this.#config = after;
      if (before.server !== after.server || !isDeepStrictEqual(before.exec, after.exec)) {
        this.#held = this.#failure = this.#run = undefined;
        this.retrySoon();
      }
      this.#changed();
    });
  }

  get current(): Credential & { readonly whyNone?: string } {
    const { exec } = this.#config;
    if (!exec) return this.#config;
    if (this.#held) return { ...this.#config, token: this.#held.token, certificate: this.#held.certificate };
    return { ...this.#config, whyNone: this.#failure ?? `the exec plugin ${exec.command} has not answered yet` };
  }

  /** Why the plugin's last run gave nothing. A boot does not need the plugin, so this is no part of the verdict. */
  get problem(): string | undefined {
    return this.#failure;
  }

  /** Called when new connections are needed, or there is a credential again. One token after another needs neither. */
  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Runs the plugin if that is due, and waits for it if `current` is of no use meanwhile. Never rejects. */
  async ready(): Promise<void> {
    if (!this.#held || this.#refused || Date.now() >= this.#held.renewAtMs) this.#start();
    if (this.#isFresh()) return;
    // A plugin that has just failed is likely to fail again, and is not waited for.
    if (this.#failure === undefined) await this.#run;
    // What the plugin has only just given is used even if it seems expired, since this node's clock may be wrong.
    if (!this.#isFresh() && (this.#run || this.#failure !== undefined)) this.#held = undefined;
  }

  /** The API server has answered 401 to `used`. Returns whether there is now another credential to try. */
  async renew(used: {
    readonly token?: string | undefined;
    readonly certificate?: object | undefined;
  }): Promise<boolean> {
    const isHeld = (): boolean => used.token === this.#held?.token && used.certificate === this.#held?.certificate;
    if (this.#held && isHeld()) {
      this.#refused = true;
      this.#start();
      if (this.#failure === undefined) await this.#run;
    }
    return this.#held !== undefined && !isHeld();
  }

  /** For when the link returns, since its absence is the usual reason for a plugin to fail. */
  retrySoon(): void {
    this.#backoff.reset();
    this.#nextRunMs = 0;
  }

  #isFresh(): boolean {
    return this.#held !== undefined && Date.now() < this.#held.expiresAtMs;
  }

  #start(): void {
    const { exec } = this.#config;
    if (!exec || this.#run || performance.now() < this.#nextRunMs) return;
    if (performance.now() - this.#nextRunMs > LONGEST_GAP_MS) this.#backoff.reset();
    const wasRefused = this.#refused;
    const ended = runPlugin(exec, this.#config)
      .catch((error: Error) => error)
      .then((result) => {
        // The kubeconfig has changed meanwhile.
        if (this.#run !== run) return;
        this.#run = undefined;
        if (result instanceof Error) this.#failed(exec.command, result);
        else this.#take(result);
        if (!(result instanceof Error) && !wasRefused && this.#isFresh()) this.#backoff.reset();
        this.#nextRunMs = performance.now() + this.#backoff.nextMs();
      });
    const run: Promise<unknown> = within(WAIT_MS, ended);
    this.#run = run;
  }

  #take(issued: Issued): void {
    const before = this.#held;
    const renewAtMs = Date.now() + (issued.expiresAtMs - Date.now()) * RENEW_AFTER;
    const sameCertificate = isDeepStrictEqual(before?.certificate, issued.certificate);
    this.#held = { ...issued, certificate: sameCertificate ? before?.certificate : issued.certificate, renewAtMs };
    if (!before || this.#failure !== undefined) this.log.info({}, 'the exec plugin gave a credential');
    this.#refused = false;
    this.#failure = undefined;
    if (!before || !sameCertificate) this.#changed();
  }

  #failed(command: string, error: Error): void {
    const known = error instanceof PluginError;
    // Node's and the parser's own messages may quote an argument or the output.
    const cause = known ? error.message : `failed (${'code' in error ? reasonOf(error) : error.name})`;
    const problem = `the exec plugin ${command} ${cause}`;
    if (problem !== this.#failure) {
      this.log.warn({ problem, stderr: (known && error.stderr) || undefined }, 'could not get a credential');
    }
    this.#failure = problem;
  }

  #changed(): void {
    for (const listener of this.#listeners) {
      try {
        listener();
      } catch (error) {
        this.log.warn({ reason: reasonOf(error) }, 'could not put the new credential to use');
      }
    }
  }
}
