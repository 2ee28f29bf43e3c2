import { type ListDecoder, type ListMeta, WireError } from '../codec.js';
import { checkDepth, MAX_ENVELOPE_BYTES, MAX_ITEM_BYTES } from '../limits.js';
import { BoundedBuffer, StrictDecoder } from '../stream-decoder.js';
import { readListMeta } from './envelope.js';
import { ObjectScanner } from './object-scanner.js';
import {
  BACKSLASH,
  CLOSE_ARRAY,
  CLOSE_OBJECT,
  COMMA,
  compact,
  expected,
  isNull,
  isSpace,
  MemberCursor,
  OPEN_ARRAY,
  OPEN_OBJECT,
  QUOTE,
  readString,
  skipSpace,
} from './scan.js';

type Place = 'envelope' | 'first-item' | 'next-item' | 'item' | 'after-item';

/** Cuts the items out of a list as it arrives. Pretty-printed items come out compact, as a watch would send them. */
export class JsonListDecoder extends StrictDecoder<Buffer, ListMeta> implements ListDecoder {
  private place: Place = 'envelope';
  private readonly envelope = new BoundedBuffer('a list envelope', MAX_ENVELOPE_BYTES);
  private readonly item = new BoundedBuffer('a list item', MAX_ITEM_BYTES);
  private readonly scanner = new ObjectScanner();
  private headBytes: Buffer | undefined;
  private depth = 0;
  private closed = false;
  private inString = false;
  private escaped = false;
  /** Where in the envelope the latest string began. At a top-level `[`, that string is its key. */
  private stringStart = -1;

  head(): Buffer | undefined {
    return this.headBytes;
  }

  protected read(chunk: Buffer): Buffer[] {
    const items: Buffer[] = [];
    for (let at = 0; at < chunk.length; ) {
      if (this.place === 'envelope') at = this.readEnvelope(chunk, at);
      else if (this.place === 'item') at = this.readItem(chunk, at, items);
      else at = this.readSeparator(chunk, skipSpace(chunk, at));
    }
    return items;
  }

  protected finish(): ListMeta {
    if (!this.closed) throw new WireError('TRUNCATED', 'the body stopped before the end of its list');
    const listMeta = readListMeta(this.envelope.view());
    let seen = false;
    for (const cursor = new MemberCursor(listMeta.bytes); cursor.next(); ) {
      if (!cursor.is('items')) continue;
      if (seen || !(this.headBytes || isNull(listMeta.bytes, cursor.start))) throw expected('one array of items');
      seen = true;
    }
    return listMeta;
  }

  private readItem(chunk: Buffer, from: number, items: Buffer[]): number {
    const end = this.scanner.scan(chunk, from);
    if (end < 0) {
      this.item.add(chunk.subarray(from));
      return chunk.length;
    }
    const item = this.item.finish(chunk.subarray(from, end));
    items.push(this.scanner.spaced ? compact(item) : item);
    this.place = 'after-item';
    return end;
  }

  private readSeparator(chunk: Buffer, at: number): number {
    if (at === chunk.length) return at;
    if (chunk[at] === CLOSE_ARRAY && this.place !== 'next-item') this.place = 'envelope';
    else if (this.place !== 'after-item') this.place = 'item';
    else if (chunk[at] === COMMA) {
      this.place = 'next-item';
      return at + 1;
    } else throw expected('a comma after an item');
    return at;
  }

  /** Keeps bytes up to the next top-level `[`. Their grammar is checked once, at the end. */
  private readEnvelope(chunk: Buffer, from: number): number {
    let at = from;
    let opensArray = false;
    for (; at < chunk.length && !opensArray; at++) {
      const byte = chunk[at];
      if (this.escaped) this.escaped = false;
      else if (this.inString) {
        this.escaped = byte === BACKSLASH;
        this.inString = byte !== QUOTE;
      } else if (isSpace(byte)) continue;
      else if (this.closed) throw expected('nothing after the list');
      else if (this.depth === 0 && byte !== OPEN_OBJECT) throw expected('an object');
      else if (byte === QUOTE) {
        this.inString = true;
        this.stringStart = this.envelope.length + at - from;
      } else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
        checkDepth(++this.depth);
        opensArray = byte === OPEN_ARRAY && this.depth === 2;
      } else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.closed = --this.depth === 0;
    }
    this.envelope.add(chunk.subarray(from, at));
    if (opensArray) this.enterArray();
    return at;
  }

  private enterArray(): void {
    if (this.stringStart < 0) throw expected('a key');
    const key = readString(this.envelope.view(), this.stringStart);
    this.stringStart = -1;
    if (key !== 'items') return;
    if (this.headBytes) throw expected('one array of items');
    this.headBytes = this.envelope.view();
    this.place = 'first-item';
  }
}
