import { createHash } from 'node:crypto';

interface Claims {
  readonly exp?: unknown;
  readonly 'kubernetes.io'?: { readonly pod?: { readonly uid?: unknown } };
}

/**
 * A bearer token. What it says about itself can only take rights away, or keep those that the API server gave to
 * this very token: a forged one has another hash, and so has been given nothing.
 */
export class BearerToken {
  readonly hash: string;
  readonly #text: string;
  #claims: Claims | undefined;

  constructor(text: string) {
    this.#text = text;
    this.hash = createHash('sha256').update(text).digest('base64url');
  }

  /** A getter, so that a logger that is handed the token does not print it. */
  get text(): string {
    return this.#text;
  }

  /** "" if it is bound to no pod. */
  get podUid(): string {
    const uid = this.#read()['kubernetes.io']?.pod?.uid;
    return typeof uid === 'string' ? uid : '';
  }

  expiredAt(nowMs: number): boolean {
    const { exp } = this.#read();
    return typeof exp === 'number' && exp * 1000 <= nowMs;
  }

  #read(): Claims {
    try {
      this.#claims ??= JSON.parse(Buffer.from(this.#text.split('.')[1] ?? '', 'base64url').toString()) ?? {};
    } catch {
      // Static and bootstrap tokens are not JWTs.
    }
    this.#claims ??= {};
    return this.#claims;
  }
}
