import { shortId } from '../../base/short-id.js';
import { bypassOf } from '../../cache/admission.js';
import type { Caller } from '../../identity/authenticator.js';
import type { BearerToken } from '../../identity/bearer-token.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { KubeRequest } from '../../kube/request.js';
import { isExplicitVersion } from '../../kube/resource-version.js';
import { collectionUrl, objectKey, resourceName } from '../../kube/scope.js';
import type { OutboxBackend } from '../backends/outbox.js';
import type { Exchange } from '../exchange.js';
import type { PendingWrites } from '../pending-writes.js';
import { purposeOf } from './purpose.js';
import type { Asked, Asker, RequestRecord } from './request-record.js';

export interface RequestRecorderOptions {
  readonly record: RequestRecord;
  readonly tokens: KnownTokens;
  readonly pendingWrites: PendingWrites;
  readonly outbox: OutboxBackend;
  online(): boolean;
}

/** Notes each request that is made with a service account's token. It never holds one up. */
export class RequestRecorder {
  constructor(private readonly options: RequestRecorderOptions) {}

  /** Call it before the request is routed, since a watch may never end. Call what it returns afterwards. */
  note(exchange: Exchange): (() => void) | undefined {
    const { caller, request, token, review, target } = exchange;
    if (caller.kind !== 'token' || !caller.token.account || purposeOf(request) === 'event') return undefined;
    const election = purposeOf(request) === 'election';
    const ensures = election || purposeOf(request) === 'default' ? exchange.creates : undefined;
    const asked = { ...replayable(request), ensures, token: token && { ...token, token: '' }, review, target };
    const forOutbox = this.options.pendingWrites.writeOf(request) !== undefined;
    // Other writes fail whatever they name, and many name a new object each time.
    const byName = request.method === 'GET' || token || review || forOutbox || ensures || election;
    const id =
      byName || !('name' in request) ? shortId(asked) : shortId(request.verb, request.scope, request.subresource);
    const add = (asker: Asker): void => {
      const resumes =
        (request.verb === 'list' || request.verb === 'watch') && isExplicitVersion(request.resourceVersion);
      if (resumes && !this.options.record.find(asker, id)) this.options.record.resumed(asker);
      this.options.record.add(asker, id, byName ? asked : { ...asked, aboutPod: undefined });
      if (forOutbox) void this.#judgeBody(exchange, asker, id, asked);
    };
    const asker = this.#askerOf(caller.token);
    if (!asker) return () => void this.#onceKnown(caller.token, add);
    add(asker);
    // A writer that has not read its object has no copy of it until the reply has come.
    return forOutbox ? () => this.options.record.find(asker, id)?.bodyTaken === undefined && add(asker) : undefined;
  }

  /** exec, attach and port-forward. */
  noteUpgrade(caller: Caller, request: KubeRequest): void {
    if (caller.kind !== 'token' || !caller.token.account) return;
    const asked = { method: request.method, url: pathOf(request), declined: 'needs-server' } as const;
    void this.#onceKnown(caller.token, (asker) => this.options.record.add(asker, shortId(asked), asked));
  }

  /** Anyone can make up a token's claims, so they count only once the API server has accepted it. */
  #askerOf(token: BearerToken): Asker | undefined {
    const identity = this.options.tokens.known(token);
    return identity === undefined ? undefined : { podUid: token.podUid, account: token.account, identity };
  }

  /** A request that bypasses the cache, as one for a Lease does, has not caused a review of its token. */
  async #onceKnown(token: BearerToken, add: (asker: Asker) => void): Promise<void> {
    const { tokens, online } = this.options;
    if (!this.#askerOf(token) && online()) await tokens.confirm(token);
    const asker = this.#askerOf(token);
    if (asker) add(asker);
  }

  /** A body means something only beside the object as it is now, so the outbox is asked now and the body is not kept. */
  async #judgeBody(exchange: Exchange, asker: Asker, id: string, asked: Asked): Promise<void> {
    const { record, outbox } = this.options;
    // A malformed or outdated write, or a failing disk, says nothing of the next.
    const bodyTaken = await outbox.takesBody(exchange).catch(() => undefined);
    if (bodyTaken !== undefined) record.add(asker, id, { ...asked, bodyTaken });
  }
}

/** The query is left out, because it may hold a command line or a token. */
const pathOf = ({ url }: KubeRequest): string => url.split('?', 1)[0] ?? '';

/** The request as a client that has just started makes it: a watch begins with a list, from no version and no page. */
function replayable(request: KubeRequest): Asked {
  const { method, includeObject } = request;
  const asked = { method, url: pathOf(request), accept: request.accept.header, aboutPod: podNamedIn(request) };
  if (!request.cacheable) return { ...asked, declined: bypassOf(request) };
  const parameters: Record<string, string> = includeObject ? { includeObject } : {};
  if (request.verb === 'list' || request.verb === 'watch')
    return { ...asked, url: collectionUrl(request.scope, parameters) };
  return includeObject ? { ...asked, url: `${asked.url}?${new URLSearchParams(parameters)}` } : asked;
}

function podNamedIn(request: KubeRequest): string | undefined {
  if (!('name' in request) || !request.name || resourceName(request.scope) !== 'pods') return undefined;
  return objectKey({ namespace: request.scope.namespace, name: request.name });
}
