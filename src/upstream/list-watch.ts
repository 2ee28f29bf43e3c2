import type { ListMeta, WatchEvent } from '../kube/codec.js';
import { codecs, readStatus } from '../kube/codecs.js';
import { acceptHeader, encodingOf, formOf, type Representation } from '../kube/media.js';
import { collectionUrl, type Scope } from '../kube/scope.js';
import { ApiError, failureOf } from './api-error.js';
import { inflated } from './body.js';
import type { UpstreamReply } from './exchange.js';
import type { Principal, Upstream } from './upstream.js';

// The API server itself gives up on a list after a minute.
const NO_PROGRESS_MS = 70_000;

/** A list arrives as any number of batches of items, and then its metadata. */
export type ListPart = { readonly items: readonly Buffer[] } | { readonly meta: ListMeta };

export interface Collection {
  readonly scope: Scope;
  readonly representation: Representation;
}

export interface ListWatchOptions {
  /** With none, a list comes in one reply. */
  readonly pageSize?: number;
  /** The requests are small and a client waits for them, so they go on that client's connection. */
  readonly foreground?: boolean;
}

/** The hub's own lists and watches of one collection. They fail with `ApiError`, `LinkError` or `WireError`. */
export class ListWatch {
  constructor(
    private readonly upstream: Pick<Upstream, 'open'>,
    private readonly as: Principal,
    private readonly collection: Collection,
    private readonly options: ListWatchOptions = {},
  ) {}

  /** @param resourceVersion The oldest that will do; "0" takes any. The default is a consistent read. */
  async *list(resourceVersion?: string, signal?: AbortSignal): AsyncGenerator<ListPart> {
    const { encoding, form } = this.collection.representation;
    const { pageSize } = this.options;
    const cancel = new AbortController();
    const abort = (): void => cancel.abort();
    const watchdog = setTimeout(abort, NO_PROGRESS_MS).unref();
    signal?.addEventListener('abort', abort);
    try {
      let from: Record<string, string> = resourceVersion ? { resourceVersion } : {};
      for (;;) {
        const decoder = codecs[encoding].listDecoder();
        const parameters = pageSize ? { ...from, limit: `${pageSize}` } : from;
        for await (const chunk of inflated(await this.#open('list', parameters, cancel.signal))) {
          watchdog.refresh();
          yield { items: decoder.push(chunk) };
        }
        const meta = decoder.end();
        if (formOf(meta.kind) !== form) throw new ApiError(406, 'the list is not in the form that was asked for');
        if (!meta.continue) return yield { meta };
        from = { continue: meta.continue };
      }
    } finally {
      clearTimeout(watchdog);
      signal?.removeEventListener('abort', abort);
      abort();
    }
  }

  /** Resolves once the watch is open. An ERROR event is thrown, after the events that came before it. */
  async watch(resourceVersion: string, seconds: number, signal: AbortSignal): Promise<AsyncIterable<WatchEvent[]>> {
    const parameters = { watch: 'true', resourceVersion, allowWatchBookmarks: 'true', timeoutSeconds: `${seconds}` };
    const reply = await this.#open('watch', parameters, signal);
    const { encoding } = this.collection.representation;
    return (async function* () {
      const decoder = codecs[encoding].watchDecoder();
      for await (const chunk of inflated(reply)) {
        const events = decoder.push(chunk);
        const failure = events.find(({ event }) => event === 'ERROR');
        yield failure ? events.slice(0, events.indexOf(failure)) : events;
        if (!failure) continue;
        const { code, message } = readStatus(encoding, failure.item);
        throw new ApiError(code, message);
      }
      decoder.end();
    })();
  }

  async #open(verb: 'list' | 'watch', parameters: Record<string, string>, signal: AbortSignal): Promise<UpstreamReply> {
    const { scope, representation } = this.collection;
    const headers = { accept: acceptHeader(representation, verb), 'accept-encoding': 'gzip' };
    const background = !this.options.foreground;
    const request = { method: 'GET', url: collectionUrl(scope, parameters), headers, signal, background };
    const reply = await this.upstream.open(this.as, { ...request, longRunning: verb === 'watch' });
    if (reply.status !== 200) throw await failureOf(reply);
    if (encodingOf(reply.headers['content-type']) === representation.encoding) return reply;
    reply.body.destroy();
    throw new ApiError(406, `it is not offered as ${representation.encoding}`);
  }
}
