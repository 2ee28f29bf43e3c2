import { X509Certificate } from 'node:crypto';
import { dirname } from 'node:path';
import { Backoff } from '../base/backoff.js';
import { isMissing } from '../base/files.js';
import type { Log } from '../base/log.js';
import { type ClientCertificate, type CredentialSource, sortedSubject } from '../pki/credential.js';
import { expiryMsOf } from '../pki/pem.js';
import { type Clock, systemClock } from '../upstream/clock.js';
import { LinkError } from '../upstream/exchange.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';
import { pursueCertificate, serverTimeOf } from './signing-request.js';

// A year's certificate is renewed when it is 44 to 55 days old. That leaves ten days to get it before 300 are left.
const EARLIEST_SHARE = 0.12;
const LATEST_SHARE = 0.15;
// The controller manager dates a certificate this far back, which is a third of the shortest that it signs.
const BACKDATING_MS = 5 * 60_000;
const LEAST_GAP_MS = 5 * 60_000;
// Timers stand still while a machine sleeps.
const LONGEST_WAIT_MS = 12 * 3_600_000;
const FIRST_RETRY_MS = 1000;
// The cluster deletes a request an hour after it has been approved.
const LONGEST_RETRY_MS = 30 * 60_000;
// Automatic approval takes less than this, so a request that is younger is no problem.
const USUAL_WAIT_MS = 60_000;

export interface RenewalOptions {
  readonly credentials: CredentialSource;
  readonly upstream: Pick<Upstream, 'call' | 'online' | 'on'>;
  readonly log: Log;
  readonly enabled: boolean;
  readonly clock?: Clock;
}

/** Until when the node can rejoin by itself, and what the hub does about that. */
export interface Rejoin {
  readonly untilMs: number;
  /** Undefined if the hub does not renew this certificate. */
  readonly renewsAtMs: number | undefined;
  /** Why a renewal that is due has not moved the date on. */
  readonly problem: string | undefined;
}

/** The key spreads the nodes that joined together, and gives the same time after a restart. */
function renewalTimeOf({ cert, keyId, expiresAtMs }: ClientCertificate): number {
  const issuedMs = Date.parse(new X509Certificate(cert).validFrom) + BACKDATING_MS;
  const share = EARLIEST_SHARE + ((LATEST_SHARE - EARLIEST_SHARE) * Number.parseInt(keyId.slice(0, 4), 16)) / 0xffff;
  return Math.round(issuedMs + Math.max(LEAST_GAP_MS, share * (expiresAtMs - issuedMs)));
}

/** Renews the node's certificate early in its life, so that most of that is left whenever the link goes. */
export class Renewal {
  readonly #clock: Clock;
  readonly #backoff = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);
  #cancel: (() => void) | undefined;
  #busy = false;
  #missedChange = false;
  /** A machine without one runs no kubelet, or the hub has not been told where kubelet's is. */
  #hasCertDir = false;
  #problem: { readonly keyId: string; readonly text: string } | undefined;
  #waitingSinceMs: number | undefined;
  /** Holds even if a signer's dates make each new certificate seem due at once. */
  #restUntilMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly options: RenewalOptions) {
    this.#clock = options.clock ?? systemClock;
  }

  /** Undefined unless the node's credential is a node's certificate. */
  get report(): Rejoin | undefined {
    const { certificate } = this.options.credentials.current;
    if (!certificate?.nodeName) return undefined;
    return {
      untilMs: certificate.expiresAtMs,
      renewsAtMs: this.#renewable && this.#hasCertDir ? renewalTimeOf(certificate) : undefined,
      problem: this.#problem?.keyId === certificate.keyId ? this.#problem.text : undefined,
    };
  }

  start(): void {
    const soon = (): void => {
      if (this.#busy) this.#missedChange = true;
      else this.#reviewAfter(FIRST_RETRY_MS);
    };
    this.options.upstream.on('reconnect', soon);
    this.options.credentials.onChange(soon);
    this.#reviewAfter(0);
  }

  /** The cluster signs only one subject for a node, and a certificate with another would change its identity. */
  get #renewable() {
    const { certificate, rotatedPair: link, impersonation } = this.options.credentials.current;
    const nodeName = certificate?.nodeName;
    if (!this.options.enabled || !certificate || !nodeName || !link || impersonation) return undefined;
    const subject = sortedSubject(certificate.subject);
    return subject === `CN=system:node:${nodeName},O=system:nodes` ? { certificate, nodeName, link } : undefined;
  }

  #reviewAfter(ms: number): void {
    this.#cancel?.();
    this.#cancel = this.#clock.after(Math.min(ms, LONGEST_WAIT_MS), async () => {
      this.#busy = true;
      this.#missedChange = false;
      const nextMs = await this.#review().catch((error: Error) => {
        this.#waitingSinceMs = undefined;
        if (!(error instanceof LinkError)) this.#complain(error.message);
        return this.#retryMs();
      });
      this.#busy = false;
      this.#reviewAfter(this.#missedChange ? FIRST_RETRY_MS : nextMs);
    });
  }

  /** Returns how long to wait for the next review. */
  async #review(): Promise<number> {
    const { upstream, credentials, log } = this.options;
    const held = this.#renewable;
    this.#hasCertDir = held !== undefined && !(await isMissing(dirname(held.link)));
    if (!held || !this.#hasCertDir || !upstream.online) return LONGEST_WAIT_MS;
    if (this.#clock.now() < this.#restUntilMs) return this.#restUntilMs - this.#clock.now();
    const nowMs = serverTimeOf(await upstream.call(AS_NODE, '/version'));
    const dueInMs = renewalTimeOf(held.certificate) - nowMs;
    if (dueInMs > 0) {
      this.#settled();
      return Math.max(dueInMs, FIRST_RETRY_MS);
    }

    const progress = await pursueCertificate({ ...held, upstream, requester: 'node' });
    if ('waiting' in progress) {
      this.#waitingSinceMs ??= this.#clock.now();
      if (this.#clock.now() - this.#waitingSinceMs >= USUAL_WAIT_MS) this.#complain(progress.waiting);
      return this.#retryMs();
    }
    const expiresAtMs = expiryMsOf(progress.stored.leaf);
    const restMs = Math.max(LEAST_GAP_MS, EARLIEST_SHARE * (expiresAtMs - nowMs));
    this.#restUntilMs = this.#clock.now() + restMs;
    this.#settled();
    log.info({ until: new Date(expiresAtMs).toISOString() }, "renewed the node's certificate");
    await credentials.refresh();
    if (credentials.current.certificate?.cert !== progress.stored.cert) {
      this.#complain(`the hub does not use the new certificate; have the kubeconfig name ${held.link}`);
    } else if (expiresAtMs === held.certificate.expiresAtMs) {
      this.#complain("the new certificate ends when the old one did, which is probably when the cluster's CA ends");
    }
    return restMs;
  }

  /** A certificate that lasts minutes cannot wait for half an hour. */
  #retryMs(): number {
    const certificate = this.#renewable?.certificate;
    const spareMs = certificate ? certificate.expiresAtMs - renewalTimeOf(certificate) : 0;
    return this.#backoff.nextMs(Math.min(LONGEST_RETRY_MS, Math.max(USUAL_WAIT_MS, spareMs / 20)));
  }

  #settled(): void {
    this.#backoff.reset();
    this.#waitingSinceMs = undefined;
  }

  #complain(text: string): void {
    const { credentials, log } = this.options;
    if (text !== this.report?.problem) log.warn({ problem: text }, "the node's certificate needs attention");
    this.#problem = { keyId: credentials.current.certificate?.keyId ?? '', text };
  }
}
