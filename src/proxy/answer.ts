import type { OutgoingHttpHeaders } from 'node:http';
import type { WatchBatch } from '../cache/lookup/local-watch.js';
import type { Source } from '../cache/lookup/lookup.js';
import type { View } from '../cache/store/view.js';
import type { ListMeta, WireError } from '../kube/codec.js';
import type { Representation } from '../kube/media.js';
import type { Refusal } from '../kube/status.js';
import type { AnswerSource, Exchange } from './exchange.js';
import type { Reason } from './reasons.js';

interface Common {
  readonly source: AnswerSource;
  readonly status: number;
  /** They describe the plain body. */
  readonly headers: OutgoingHttpHeaders;
  /** It would only send the client away, so it must not overtake an API server that may yet answer. */
  readonly lastResort?: boolean;
  /** The memory that reading it takes, where that is known beforehand. */
  workingBytes?(): number;
}

export interface ObjectAnswer extends Common {
  readonly kind: 'object';
  readonly body: Buffer;
  /** The same body as it came, which is sent in its place if no filter changes it. */
  readonly gzipped?: Buffer | undefined;
}

export type ListChunk =
  /** The reply's own bytes, for a list that no filter touches. */
  | { readonly bytes: readonly Buffer[] }
  /**
   * `head` is what comes before the first item, once that is known. In protobuf it holds only if no item changes.
   * `framed` is the same items as they stand in the middle of a list. `items` is then cut out of it only if it is read.
   */
  | { readonly items: readonly Buffer[]; readonly head: Buffer | undefined; readonly framed?: Buffer | undefined }
  /** The hub cannot take the reply apart. Only its bytes follow. */
  | { readonly unreadable: WireError }
  /** The list is whole. kubelet's pod list has been recorded by now. */
  | { readonly meta: ListMeta };

export interface ListAnswer extends Common {
  readonly kind: 'list';
  readonly representation: Representation;
  readonly chunks: AsyncIterable<ListChunk>;
  /** Set if the chunks carry the reply's own bytes. */
  readonly bytes?: 'plain' | 'gzip';
  /** No filter applied when the reply came, so the chunks carry nothing else. */
  readonly untouched?: boolean;
  /** The view that holds, or is recording, this list. */
  readonly view: View | undefined;
}

export interface WatchAnswer extends Common {
  readonly kind: 'watch';
  readonly representation: Representation;
  readonly batches: AsyncIterable<WatchBatch>;
  /** Where the client's objects can be read again, if anywhere. */
  readonly objects: Source | undefined;
}

/** A body that the hub passes on without looking into it. */
export interface OpaqueAnswer extends Common {
  readonly kind: 'opaque';
  readonly bytes: AsyncIterable<Buffer>;
}

/** What a backend has for a client. Only `respond/` filters, frames and writes it. */
export type Answer = ObjectAnswer | ListAnswer | WatchAnswer | OpaqueAnswer;

export interface Declined {
  /** `not-mine` means that the backend never answers such a request, which is nothing to report. */
  readonly declined: Reason | 'not-mine';
  readonly detail?: string | undefined;
  /** What the client gets if no other backend has anything better. */
  readonly otherwise?: Answer;
}

/** One try at answering a request. */
export interface Attempt {
  /** Fires when the request is over, or another backend has won. Whatever was opened for it must then be closed. */
  readonly signal: AbortSignal;
  /** Set by a backend once its reply has begun to arrive: how long ago the latest bytes came. */
  quietMs?: () => number;
}

export interface Backend {
  /** A metric label. */
  readonly name: string;
  answer(exchange: Exchange, attempt: Attempt): Promise<Answer | Declined>;
  /** Only a backend that has this may race a slow API server. It is called after its answer has won and been sent. */
  overtook?(exchange: Exchange): void;
}

export const NOT_MINE: Declined = { declined: 'not-mine' };

export function refusalAnswer(source: AnswerSource, refusal: Refusal, headers: OutgoingHttpHeaders): ObjectAnswer {
  const all = { ...headers, 'content-type': 'application/json' };
  return { kind: 'object', source, status: refusal.code, headers: all, body: refusal.body(), lastResort: true };
}
