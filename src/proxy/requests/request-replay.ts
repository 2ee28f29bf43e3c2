import { actingAs } from '../../cache/owner.js';
import { BearerToken } from '../../identity/bearer-token.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { Encoding } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import type { Pod } from '../../kube/pod.js';
import { type KubeRequest, parseRequest } from '../../kube/request.js';
import { readTokenRequest } from '../../kube/token-request.js';
import type { KubeletReplay } from '../../node/kubelet-replay.js';
import { needsOfPod } from '../../node/needs.js';
import type { Answer, Declined } from '../answer.js';
import type { CacheBackend } from '../backends/cache.js';
import type { ExistingObjectBackend } from '../backends/existing-object.js';
import type { LeaseBackend } from '../backends/leases.js';
import type { OutboxBackend } from '../backends/outbox.js';
import { REASONS } from '../reasons.js';
import { purposeOf } from './purpose.js';
import type { Asked, Asker } from './request-record.js';

export interface RequestReplayOptions {
  readonly tokens: KnownTokens;
  readonly cache: CacheBackend;
  readonly existing: ExistingObjectBackend;
  readonly leases: LeaseBackend;
  readonly outbox: OutboxBackend;
}

export interface Replayed {
  /** Why the request would fail, if it would. */
  readonly failure?: string;
  /** What a TokenRequest would be given. */
  readonly issued?: BearerToken | undefined;
}

export const requestOf = ({ method, url, accept, target }: Asked): KubeRequest => ({
  ...parseRequest(method, url, { accept }),
  impersonated: target !== undefined,
});
export const isRead = ({ method, token, review }: Asked): boolean =>
  method === 'GET' || token !== undefined || review !== undefined;

const tokenIn = (encoding: Encoding, item: Buffer): BearerToken =>
  new BearerToken(readTokenRequest(encoding, item).token);

function failed({ declined }: Declined): Replayed {
  const reason = declined === 'not-mine' ? 'needs-server' : declined;
  return { failure: `${reason === 'needs-server' ? 'it needs the API server' : REASONS[reason]} (${reason})` };
}

/** Makes a pod's requests again, through the backends that would answer them offline. It changes nothing. */
export class RequestReplay {
  constructor(private readonly options: RequestReplayOptions) {}

  /** The token that kubelet would mount after an offline boot, which may be newer than any that the pod has used. */
  async tokenOf(pod: Pod, kubelet: KubeletReplay): Promise<BearerToken | undefined> {
    const need = needsOfPod(pod).find(({ rule, audience }) => rule.verb === 'token' && !audience);
    const lookup = need && (await kubelet.read(need));
    return lookup && 'found' in lookup ? tokenIn(lookup.found.encoding, lookup.found.item) : undefined;
  }

  /**
   * Whose part of the cache would answer. Undefined if the hub would not accept the caller.
   * @param token The one that it would show, if the hub can tell.
   */
  identityOf({ identity }: Asker, token: BearerToken | undefined): string | undefined {
    const { tokens } = this.options;
    if (token) return tokens.honours(token) ? tokens.known(token) : undefined;
    return tokens.hasTokenOf(identity) ? identity : undefined;
  }

  async replay(caller: string | undefined, asked: Asked, token?: BearerToken): Promise<Replayed> {
    const { cache, existing, leases, outbox } = this.options;
    if (asked.declined) return failed({ declined: asked.declined });
    if (!caller) return { failure: 'the hub would not know its token, or that has expired' };
    const identity = actingAs(caller, asked.target);
    const request = requestOf(asked);
    if (purposeOf(request) === 'election') {
      const objection = leases.objection(identity, request, asked.ensures);
      return objection ? failed(objection) : {};
    }
    if (isRead(asked)) {
      const answer = await cache.check(identity, {
        request,
        token: asked.token,
        review: asked.review,
        caller: { kind: 'token', token },
      });
      return 'declined' in answer ? failed(answer) : { issued: asked.token && issuedIn(answer) };
    }
    if (asked.ensures && existing.knows({ identity, onlyChecking: true }, request, asked.ensures)) return {};
    const objection = await outbox.objection(identity, request);
    if (objection) return failed(objection);
    return asked.bodyTaken ? {} : failed({ declined: 'outbox-refused' });
  }
}

function issuedIn(answer: Answer): BearerToken | undefined {
  const encoding = encodingOf(`${answer.headers['content-type']}`);
  return encoding && answer.kind === 'object'
    ? tokenIn(encoding, codecs[encoding].unwrap(answer.body).item)
    : undefined;
}
