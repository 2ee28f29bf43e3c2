export type Encoding = 'json' | 'protobuf';

export interface TypeMeta {
  readonly apiVersion: string;
  readonly kind: string;
}

/** Absent fields are empty strings. */
export interface ObjectMeta {
  readonly namespace: string;
  readonly name: string;
  readonly resourceVersion: string;
}

/** A list without its items. `bytes` is a valid empty list that keeps every other field the server sent. */
export interface ListMeta extends TypeMeta {
  readonly resourceVersion: string;
  readonly continue: string;
  readonly bytes: Buffer;
}

/** Returned items may share memory with the chunks pushed. Methods throw `WireError`. */
export interface ListDecoder {
  /** The items that this chunk completes. */
  push(chunk: Buffer): Buffer[];
  /** JSON only: the bytes up to and including the `[` of `items`, once seen. They equal `frameList().head`. */
  head(): Buffer | undefined;
  end(): ListMeta;
}

export type EventType = 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK' | 'ERROR';

/** An object in the form that it has inside a list, and the type that a list leaves out. */
export interface TypedItem {
  readonly type: TypeMeta;
  readonly item: Buffer;
}

export interface WatchEvent extends TypedItem {
  readonly event: EventType;
  /** The event as it is on the wire, with its length prefix or newline. */
  readonly frame: Buffer;
}

export interface WatchDecoder {
  /** The events that this chunk completes. */
  push(chunk: Buffer): WatchEvent[];
  /** Throws if the stream stopped inside an event. */
  end(): void;
}

/** One wire encoding. Nothing here knows a schema beyond the envelope and ObjectMeta. */
export interface Codec {
  readonly encoding: Encoding;
  readonly contentType: string;
  readonly watchContentType: string;
  listDecoder(): ListDecoder;
  watchDecoder(): WatchDecoder;
  meta(item: Buffer): ObjectMeta;
  /** The body of a single object as an item: the same bytes as a list of it would hold. */
  unwrap(body: Buffer): TypedItem;
  wrap(object: TypedItem): Buffer;
  watchEvent(event: EventType, object: TypedItem): WatchEvent;
  bookmark(type: TypeMeta, resourceVersion: string, endsInitialEvents: boolean): WatchEvent;
  endsInitialEvents(bookmark: WatchEvent): boolean;
  /** An ERROR event that carries a failure Status. */
  errorEvent(code: number, reason: string, message: string): WatchEvent;
  withResourceVersion(item: Buffer, resourceVersion: string): Buffer;
  /** The metadata of a complete list: `from`'s other fields if given, but no `continue` or `remainingItemCount`. */
  makeListMeta(listType: TypeMeta, resourceVersion: string, from?: Buffer): ListMeta;
  /**
   * A list is `head`, then `itemPrefix` and bytes for each item, then `tail`. JSON ignores the lengths.
   * @param framedBytes What any further items take, with their prefixes.
   */
  frameList(listMeta: ListMeta, itemLengths: Iterable<number>, framedBytes?: number): { head: Buffer; tail: Buffer };
  itemPrefix(index: number, itemLength: number): Buffer;
  /** Of any item but the first. */
  itemPrefixLength(itemLength: number): number;
}

export class WireError extends Error {
  constructor(
    readonly code: 'TRUNCATED' | 'MALFORMED' | 'TOO_LARGE',
    message: string,
  ) {
    super(message);
  }
}
