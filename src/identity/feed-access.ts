import type { ListRequest, ObjectRequest, WatchRequest } from '../kube/request.js';
import type { Access } from '../kube/reviews.js';
import { selectedName } from '../kube/scope.js';
import type { Caller } from './authenticator.js';
import { accountOfIdentity, type KnownTokens } from './known-tokens.js';
import type { Rights } from './rights.js';

type Read = ListRequest | WatchRequest | ObjectRequest;

function accessFor(verb: string, request: Read): Access {
  const { group, resource, namespace } = request.scope;
  return { verb, group, resource, namespace, name: 'name' in request ? request.name : selectedName(request.scope) };
}

/**
 * Decides whether a caller may read what a shared feed holds. The node may, since feeds use its credential. A caller
 * that impersonates may not, since no review of its target would show that it is still allowed to.
 */
export class FeedAccess {
  /** @param review Asks the API server with the caller's own credential. Undefined if it did not say. */
  constructor(
    private readonly tokens: KnownTokens,
    private readonly rights: Rights,
    private readonly review: (caller: Caller, access: Access) => Promise<boolean | undefined>,
  ) {}

  /** With the link up, the caller needs a valid token and the right to this very verb, as at the API server. */
  async confirm(caller: Caller, identity: string, request: Read): Promise<boolean> {
    const { tokens, rights } = this;
    if (request.impersonated) return false;
    if (caller.kind !== 'token') return caller.kind === 'node';
    const access = accessFor(request.verb, request);
    const ask = (): Promise<boolean | undefined> => this.review(caller, access);
    // A service account's token always stands for the same user, so one question asked with it checks both.
    const allowed = accountOfIdentity(identity) && !tokens.isConfirmed(caller.token) ? await ask() : undefined;
    if (allowed !== undefined) {
      tokens.confirmed(caller.token);
      rights.record(identity, access, allowed);
    }
    if (!(await tokens.confirm(caller.token)) || tokens.identityOf(caller.token) !== identity) return false;
    return rights.confirm(identity, access, ask);
  }

  /** With the link down, either verb will do. Each shows every object, and a client may have used only one so far. */
  remembers(caller: Pick<Caller, 'kind'>, identity: string, request: Read): boolean {
    if (request.impersonated) return false;
    if (caller.kind === 'node') return true;
    return ['list', 'watch'].some((verb) => this.rights.remembers(identity, accessFor(verb, request)));
  }
}
