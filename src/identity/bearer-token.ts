import { createHash } from 'node:crypto';

interface Claims {
  readonly exp?: unknown;
  readonly sub?: unknown;
  readonly 'kubernetes.io'?: { readonly pod?: { readonly uid?: unknown } };
}

/**
 * A bearer token. Its claims are read without checking its signature. That is safe because rights are kept by the
 * token's hash: a forged token has a hash that the API server never accepted.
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

  /** NAMESPACE/NAME, or "" if it is not a service account's. */
  get account(): string {
    const { sub } = this.#read();
    return (typeof sub === 'string' && /^system:serviceaccount:([^:]+):([^:]+)$/.exec(sub)?.slice(1).join('/')) || '';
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
