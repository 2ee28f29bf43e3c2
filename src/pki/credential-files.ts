import { resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Log } from '../base/log.js';
import type { Credential, CredentialSource } from './credential.js';
import { type FilesRead, type LoadedCredential, loadCredential, type NodeFiles } from './credential-loader.js';
import { readSmallFile, reasonOf } from './files.js';
import type { Kubeconfig } from './kubeconfig.js';
import { CANNOT_STORE_TOKEN } from './kubelet-token.js';

export { caKeyIds, keyIdOf } from './pem.js';

// Polled, since a watch follows neither a swapped symlink nor a directory that does not exist yet.
const POLL_INTERVAL_MS = 2_000;

/** The credential in a kubeconfig and the files that it names, kept up to date as they change. */
export class CredentialFiles implements CredentialSource {
  readonly #path: string;
  readonly #log: Log;
  readonly #node: NodeFiles;
  readonly #listeners: (() => void)[] = [];
  #current: Credential;
  #problem: string | undefined;
  #corrections = '';
  #files: FilesRead;
  #lastRead: Promise<void> = Promise.resolve();
  #readIsWaiting = false;
  #timer: NodeJS.Timeout;

  static async open(kubeconfigPath: string, log: Log, node: NodeFiles = {}): Promise<CredentialFiles> {
    const path = resolve(kubeconfigPath);
    const files: FilesRead = new Map();
    return new CredentialFiles(path, log, node, await loadCredential(path, files, node), files);
  }

  private constructor(path: string, log: Log, node: NodeFiles, loaded: LoadedCredential, files: FilesRead) {
    this.#path = path;
    this.#log = log;
    this.#node = node;
    this.#current = loaded.credential;
    this.#files = files;
    this.#report(loaded.problem);
    this.#advise(loaded.kubeconfig);
    this.#timer = setInterval(() => {
      if (!this.#readIsWaiting) void this.refresh();
    }, POLL_INTERVAL_MS).unref();
  }

  get current(): Credential {
    return this.#current;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /**
   * Queues one more read, because a read that is under way may have missed the latest change. Later callers share
   * the queued read, so that a stalled disk ties up only one I/O thread.
   */
  refresh(): Promise<void> {
    if (!this.#readIsWaiting) {
      this.#readIsWaiting = true;
      this.#lastRead = this.#lastRead.then(() => {
        this.#readIsWaiting = false;
        return this.#reload();
      });
    }
    return this.#lastRead;
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #reload(): Promise<void> {
    // A disk that could not take kubelet's token may have been mended.
    const lacksToken = this.#problem?.startsWith(CANNOT_STORE_TOKEN);
    if (!lacksToken && !(await this.#filesChanged())) return;
    this.#files = new Map();
    try {
      const { kubeconfig, credential, problem } = await loadCredential(this.#path, this.#files, this.#node);
      this.#report(problem);
      this.#advise(kubeconfig);
      if (problem === undefined || !losesPart(this.#current, credential)) this.#adopt(credential);
    } catch (error) {
      this.#report(reasonOf(error));
    }
  }

  /** Compares contents, because modification times are unreliable on a node whose clock jumps. */
  async #filesChanged(): Promise<boolean> {
    for (const [path, content] of this.#files) {
      if (!isDeepStrictEqual(await readSmallFile(path), content)) return true;
    }
    return false;
  }

  #adopt(credential: Credential): void {
    if (isDeepStrictEqual(credential, this.#current)) return;
    this.#current = credential;
    const { subject, expiresAtMs } = credential.certificate ?? {};
    this.#log.info({ kubeconfig: this.#path, subject, expiresAtMs }, 'loaded a new credential');
    for (const listener of this.#listeners) {
      try {
        listener();
      } catch (error) {
        this.#log.warn({ reason: reasonOf(error) }, 'could not put the new credential to use');
      }
    }
  }

  #advise(kubeconfig: Kubeconfig): void {
    const corrections = kubeconfig.corrections.join('; ');
    if (corrections !== '' && corrections !== this.#corrections) {
      this.#log.warn({ kubeconfig: this.#path, corrections }, 'using a kubeconfig that kubectl would refuse');
    }
    this.#corrections = corrections;
  }

  #report(problem: string | undefined): void {
    if (problem === this.#problem) return;
    this.#problem = problem;
    if (problem === undefined) this.#log.info({ kubeconfig: this.#path }, 'the credential files are usable');
    else this.#log.warn({ problem }, 'waiting for usable credential files');
  }
}

/**
 * Whether `next` lacks something that `current` has. Files that have a problem are still used if nothing is lost,
 * so that one file that never appears cannot block a certificate rotation.
 */
function losesPart(current: Credential, next: Credential): boolean {
  return (
    (current.certificate !== undefined && next.certificate === undefined) ||
    (current.token !== undefined && next.token === undefined) ||
    (current.kubeletToken !== undefined && next.kubeletToken === undefined) ||
    (current.ca !== next.ca && current.ca.startsWith(next.ca))
  );
}
