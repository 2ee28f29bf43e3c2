import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import type { Caller } from '../../../identity/authenticator.js';
import type { KnownTokens } from '../../../identity/known-tokens.js';
import type { Rights } from '../../../identity/rights.js';
import type { Access } from '../../../kube/reviews.js';
import type { EventGroup } from '../../../outbox/events/schema.js';
import { reviewAccess } from '../../../upstream/reviews.js';
import type { Upstream } from '../../../upstream/upstream.js';

const ASK_AGAIN_MS = 24 * 3_600_000;
const RETRY_MS = 10 * 60_000;
const MAX_ASKED = 1024;

/** A kept Event is delivered by a create, so that is the right that counts. */
function toCreate(group: EventGroup, namespace: string): Access {
  return { verb: 'create', group, resource: 'events', namespace, name: '' };
}

/** Finds out, while the link is up, who may write Events. */
export class EventRights {
  #asked: LRUCache<string, 'asked' | 'unanswered'> | undefined;

  constructor(
    private readonly tokens: KnownTokens,
    private readonly rights: Rights,
    private readonly upstream: Upstream,
    private readonly log: Logger,
  ) {
    upstream.on('reconnect', () => {
      for (const [key, state] of [...(this.#asked?.entries() ?? [])])
        if (state === 'unanswered') this.#asked?.delete(key);
    });
  }

  remembers(identity: string, group: EventGroup, namespace: string): boolean {
    return this.rights.remembers(identity, toCreate(group, namespace));
  }

  /**
   * Asks about all namespaces first, since the hub remembers few rights for one identity. Never rejects.
   * @param doubted A write has just been forbidden, so the last answer may be out of date.
   */
  async learn(
    caller: Caller & { kind: 'token' },
    group: EventGroup,
    namespace: string,
    doubted: boolean,
  ): Promise<void> {
    const { tokens, rights, upstream } = this;
    const identity = tokens.known(caller.token);
    if (identity === undefined) return;
    const key = `${identity} ${group} ${namespace}`;
    this.#asked ??= new LRUCache({ max: MAX_ASKED, ttl: ASK_AGAIN_MS });
    if (this.#asked.has(key) && !doubted) return;
    this.#asked.set(key, 'asked');
    for (const access of [toCreate(group, ''), toCreate(group, namespace)]) {
      const ask = async (): Promise<boolean | undefined> => {
        const allowed = await reviewAccess(upstream, caller, access);
        if (allowed === undefined) this.#asked?.set(key, 'unanswered', { ttl: RETRY_MS });
        return allowed;
      };
      if (await rights.confirm(identity, access, ask)) break;
    }
    if (this.#asked.get(key) === 'asked')
      this.log.debug({ identity, group, namespace }, 'checked a right to write Events');
  }
}
