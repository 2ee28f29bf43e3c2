import type { Source } from '../cache/lookup/local-watch.js';
import { Replay } from '../cache/lookup/reply-lookups.js';
import { readView } from '../cache/store/snapshot.js';
import type { Cache } from '../hub/wire-cache.js';
import type { Encoding } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { Document, type Schema } from '../kube/document/document.js';
import { encodingOf } from '../kube/media.js';
import type { Pod } from '../kube/pod.js';
import { parseRequest } from '../kube/request.js';
import { Refusal } from '../kube/status.js';
import { StoreError } from '../storage/store-error.js';
import { feedIdentity } from './pod-list.js';

export const KUBELET_ACCEPT = 'application/vnd.kubernetes.protobuf,application/json';

/** What kubelet would be told about one object. `uncached` is a 503. */
export type Lookup<S extends Schema> = Document<S> | 'absent' | 'uncached';

/** Makes the requests of a kubelet that boots offline, through the lookups that would answer them. */
export class KubeletReplay {
  readonly #replay: Replay;
  readonly #identities: readonly [string, string];

  constructor(
    cache: Cache,
    identity: string,
    private readonly accept: string | undefined,
  ) {
    this.#replay = new Replay(cache, { countsAsUse: false });
    this.#identities = [identity, feedIdentity(cache.node)];
  }

  /** Whether a list would be answered, going by the index alone. */
  holds(path: string, fieldSelector: string): boolean {
    return this.#source(path, fieldSelector) !== undefined;
  }

  /** Reads a list from the disk. False where kubelet would get a 503, or a broken stream. */
  async list(path: string, fieldSelector: string, visit: (encoding: Encoding, item: Buffer) => void): Promise<boolean> {
    const source = this.#source(path, fieldSelector);
    if (!source) return false;
    const { view, slice } = source;
    try {
      for await (const items of readView(view, slice)) for (const item of items) visit(view.codec.encoding, item);
      return true;
    } catch (error) {
      if (error instanceof StoreError) return false;
      throw error;
    }
  }

  /** kubelet reads its Node, and each ConfigMap and Secret, as a list of one. */
  async listOne<S extends Schema>(schema: S, path: string, name: string): Promise<Lookup<S>> {
    let found: Lookup<S> = 'absent';
    const answered = await this.list(path, `metadata.name=${name}`, (encoding, item) => {
      found = new Document(schema, encoding, item);
    });
    return answered ? found : 'uncached';
  }

  async get<S extends Schema>(schema: S, path: string, name: string): Promise<Lookup<S>> {
    const request = parseRequest('GET', `${path}/${name}`, { accept: this.accept });
    if (request.verb !== 'get' || !request.cacheable) return 'uncached';
    try {
      const reply = await this.#replay.get(this.#identities, request);
      const encoding = encodingOf(reply?.contentType);
      return reply && encoding ? new Document(schema, encoding, codecs[encoding].unwrap(reply.body).item) : 'uncached';
    } catch (error) {
      if (error instanceof Refusal && error.code === 404) return 'absent';
      if (error instanceof StoreError) return 'uncached';
      throw error;
    }
  }

  async hasToken({ namespace, serviceAccount, uid }: Pod, audience: string): Promise<boolean> {
    const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${serviceAccount}/token`;
    const request = parseRequest('POST', path, { accept: this.accept });
    const asked = { boundUid: uid, audiences: audience ? [audience] : [], token: '' };
    if (request.verb !== 'create') return false;
    return (await this.#replay.token(this.#identities[0], request, asked)) !== undefined;
  }

  #source(path: string, fieldSelector: string): Source | undefined {
    const query = new URLSearchParams({ fieldSelector, limit: '500', resourceVersion: '0' });
    const request = parseRequest('GET', `${path}?${query}`, { accept: this.accept });
    return request.verb === 'list' && request.cacheable ? this.#replay.list(this.#identities, request) : undefined;
  }
}
