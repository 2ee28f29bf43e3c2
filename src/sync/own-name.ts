import { EventEmitter } from 'node:events';
import { Backoff } from '../base/backoff.js';
import { readIfPresent, replaceFile } from '../base/files.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';

const REVIEWS = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
const REVIEW = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };

export interface OwnNameOptions {
  readonly upstream: Upstream;
  /** Where the answer is kept for a boot with no link. */
  readonly file: string;
  /** False while the node's name is known by other means. */
  wanted(): boolean;
}

/** Asks the API server whose the node's credential is, since a token does not say. `learnt` has the user's name. */
export class OwnName extends EventEmitter<{ learnt: [user: string] }> {
  /** Why the next start would not know the name. */
  problem: string | undefined;
  readonly #backoff = new Backoff(2000, 5 * 60_000);
  #saved = '';
  #asking = Promise.resolve();
  #waiting = false;
  #retry: NodeJS.Timeout | undefined;

  constructor(private readonly options: OwnNameOptions) {
    super();
    options.upstream.on('reconnect', () => this.ask());
  }

  /** Call at start, and when the credential changes, since it may come late. Never rejects. */
  async load(): Promise<void> {
    if (this.#saved || !this.options.wanted()) return;
    const saved = (await readIfPresent(this.options.file).catch(() => undefined))?.toString().trim();
    // The API server may have answered meanwhile.
    if (!saved || this.#saved) return;
    this.#saved = saved;
    this.emit('learnt', saved);
  }

  /** At most one question is under way, and one waits. */
  ask(): void {
    if (this.#waiting || !this.options.wanted() || !this.options.upstream.online) return;
    this.#waiting = true;
    this.#asking = this.#asking.then(() => {
      this.#waiting = false;
      clearTimeout(this.#retry);
      return this.#ask().catch(() => {
        this.#retry = setTimeout(() => this.ask(), this.#backoff.nextMs()).unref();
      });
    });
  }

  async #ask(): Promise<void> {
    const { upstream, file } = this.options;
    const reply = await upstream.call<{ status?: { userInfo?: { username?: string } } }>(AS_NODE, REVIEWS, REVIEW);
    // A server before 1.28 has no such review.
    if (reply.status === 404) return;
    const user = reply.body?.status?.userInfo?.username;
    if (!user) throw new Error(`the API server answered ${reply.status}`);
    try {
      if (user !== this.#saved) await replaceFile(file, `${user}\n`, 0o600);
      [this.#saved, this.problem] = [user, undefined];
      this.#backoff.reset();
    } catch (error) {
      this.problem = `cannot keep the node's name in ${file} (${(error as NodeJS.ErrnoException).code}); set --node-name`;
      throw error;
    } finally {
      this.emit('learnt', user);
    }
  }
}
