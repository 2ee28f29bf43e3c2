import type { Absent, Lookup, Reader } from '../cache/lookup/lookup.js';
import type { ReplyLookups } from '../cache/lookup/reply-lookups.js';
import type { ViewLookups } from '../cache/lookup/view-lookups.js';
import { readView } from '../cache/store/snapshot.js';
import { codecs } from '../kube/codecs.js';
import { encodingOf } from '../kube/media.js';
import { type KubeRequest, parseRequest } from '../kube/request.js';
import { collectionUrl, type Resource, wholeResource } from '../kube/scope.js';
import type { TokenRequest } from '../kube/token-request.js';
import { StoreError } from '../storage/store-error.js';
import { type CachedObject, type Need, type Target, versionsOf } from './need.js';

export const KUBELET_ACCEPT = 'application/vnd.kubernetes.protobuf,application/json';

const NOT_ANSWERED = { miss: 'never-seen' } as const;

/** A read that was only slow says nothing of what the cache holds. */
const isLoss = (error: unknown): boolean => error instanceof StoreError && error.code !== 'STALLED';

/** With no resource, it is the path of the API version's discovery. */
export function pathOf(resource: Resource, { namespace = '', name = '' }: Target): string {
  if (!resource.resource) return `/apis/${resource.group}/${resource.version}`;
  return `${collectionUrl({ ...wholeResource(resource), namespace })}${name && `/${name}`}`;
}

export function tokenRequestOf({ pod, audience }: Need): TokenRequest {
  return { boundUid: pod?.uid ?? '', audiences: audience ? [audience] : [], token: '' };
}

/** Makes the requests of a kubelet that boots offline, through the lookups that would really answer them. */
export class KubeletReplay {
  readonly #reader: Reader;

  constructor(
    private readonly views: ViewLookups,
    private readonly replies: ReplyLookups,
    identity: string,
    private readonly accept: string | undefined,
  ) {
    this.#reader = { identity, mayReadFeeds: true, onlyChecking: true };
  }

  /** Whether a list or a token request would be answered, going by the index alone. */
  holds(need: Need): boolean {
    return versionsOf(need.rule).some((rule) => this.#holds({ ...need, rule }));
  }

  #holds(need: Need): boolean {
    const request = this.#requestFor(need);
    if (request.verb === 'create') return this.replies.holdsToken(this.#reader, request, tokenRequestOf(need));
    return request.verb === 'list' && request.cacheable && 'found' in this.views.find(this.#reader, request);
  }

  /** Reads a list from the disk. False where kubelet would get a 503, or a broken stream. */
  async list(need: Need, visit: (object: CachedObject) => void): Promise<boolean> {
    const rule = versionsOf(need.rule).find((one) => this.#holds({ ...need, rule: one })) ?? need.rule;
    const request = this.#requestFor({ ...need, rule });
    const lookup = request.verb === 'list' && request.cacheable ? this.views.find(this.#reader, request) : NOT_ANSWERED;
    if ('miss' in lookup) return false;
    const { view, slice } = lookup.found;
    const { encoding } = view.codec;
    try {
      for await (const items of readView(view, slice)) for (const item of items) visit({ encoding, item });
      return true;
    } catch (error) {
      if (isLoss(error)) return false;
      throw error;
    }
  }

  /** Reads the one object that a need names, in the way that kubelet does. */
  async read(need: Need): Promise<Lookup<CachedObject> | Absent> {
    if (need.rule.verb === 'discovery') return this.#discover(need);
    if (need.rule.verb === 'get') {
      const readings = await Promise.all(versionsOf(need.rule).map(({ resource }) => this.get(resource, need)));
      return readings.find((one) => !('miss' in one)) ?? NOT_ANSWERED;
    }
    if (need.rule.verb === 'token') {
      const request = this.#requestFor(need);
      if (request.verb !== 'create') return NOT_ANSWERED;
      return unwrapped(this.replies.token(this.#reader, request, tokenRequestOf(need)));
    }
    let result: Lookup<CachedObject> | Absent = { absent: true };
    const answered = await this.list(need, (found) => {
      if (need.wanted?.is(found) ?? true) result = { found };
    });
    return answered ? result : NOT_ANSWERED;
  }

  async get(resource: Resource, target: Target): Promise<Lookup<CachedObject> | Absent> {
    const request = parseRequest('GET', pathOf(resource, target), { accept: this.accept });
    if (request.verb !== 'get' || !request.cacheable) return NOT_ANSWERED;
    return unwrapped(this.replies.get(this.#reader, request));
  }

  async #discover({ rule }: Need): Promise<Lookup<CachedObject>> {
    const request = parseRequest('GET', pathOf(rule.resource, {}), { accept: this.accept });
    const lookup = await this.replies.discovery(this.#reader, request);
    if ('miss' in lookup) return lookup;
    return { found: { encoding: encodingOf(lookup.found.contentType) ?? 'json', item: lookup.found.body } };
  }

  #requestFor(need: Need): KubeRequest {
    const { rule, name, namespace } = need;
    const headers = { accept: this.accept };
    if (rule.verb === 'token') return parseRequest('POST', `${pathOf(rule.resource, need)}/token`, headers);
    const fieldSelector = name ? `metadata.name=${name}` : (need.fieldSelector ?? '');
    const query = new URLSearchParams({ fieldSelector, limit: '500', resourceVersion: '0' });
    return parseRequest('GET', `${pathOf(rule.resource, { namespace })}?${query}`, headers);
  }
}

async function unwrapped(looking: ReturnType<ReplyLookups['get']>): Promise<Lookup<CachedObject> | Absent> {
  try {
    const lookup = await looking;
    if (!('found' in lookup)) return lookup;
    const encoding = encodingOf(lookup.found.contentType);
    return encoding ? { found: { encoding, item: codecs[encoding].unwrap(lookup.found.body).item } } : NOT_ANSWERED;
  } catch (error) {
    if (isLoss(error)) return { miss: 'damaged' };
    throw error;
  }
}
