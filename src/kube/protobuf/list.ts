import { type ListDecoder, type ListMeta, WireError } from '../codec.js';
import { checkSize, MAX_ENVELOPE_BYTES, MAX_ITEM_BYTES, MAX_PROTOBUF_LIST_BYTES } from '../limits.js';
import { BoundedBuffer, StrictDecoder } from '../stream-decoder.js';
import { ITEMS, readListMeta } from './envelope.js';
import {
  bytesField,
  expectType,
  FieldCursor,
  LENGTH_DELIMITED,
  MAX_VARINT_BYTES,
  malformed,
  VARINT,
} from './fields.js';
import { checkMagic, ENVELOPE, MAGIC } from './object.js';

const MAX_HEADER_BYTES = 2 * MAX_VARINT_BYTES;
const NOTHING = Buffer.alloc(0);

const ITEM_TAG = ITEMS * 8 + LENGTH_DELIMITED;

/**
 * Takes the items of less than 16 KiB that lie whole before `limit`, and returns where they end. Those are nearly all
 * of a long list, and in a process that has just started, compiling the general path would cost more than running it.
 */
function cutWholeItems(chunk: Buffer, from: number, limit: number, items: Buffer[]): number {
  let at = from;
  while (at + 2 < limit && chunk[at] === ITEM_TAG) {
    const low = chunk[at + 1] as number;
    const high = low < 0x80 ? 0 : (chunk[at + 2] as number);
    const start = at + (low < 0x80 ? 2 : 3);
    const end = start + (low & 0x7f) + (high << 7);
    if (high >= 0x80 || end > limit) break;
    items.push(chunk.subarray(start, end));
    at = end;
  }
  return at;
}

/** Cuts the items out of a list as it arrives: the envelope's fields, and the list's own inside one of them. */
export class ProtobufListDecoder extends StrictDecoder<Buffer, ListMeta> implements ListDecoder {
  private readonly item = new BoundedBuffer('a list item', MAX_ITEM_BYTES);
  /** Every field but the items. The list's own lie from `listStart` to `listEnd`. */
  private readonly kept = new BoundedBuffer('a list envelope', MAX_ENVELOPE_BYTES);
  private listStart = -1;
  private listEnd = -1;
  /** Bytes of the list that no header has yet accounted for. */
  private listLeft = 0;
  private partialHeader: Buffer = NOTHING;
  private payloadLeft = 0;
  private inItem = false;

  head(): undefined {
    return undefined;
  }

  protected read(chunk: Buffer): Buffer[] {
    const items: Buffer[] = [];
    let at = 0;
    if (this.kept.length < MAGIC.length) {
      const magic = chunk.subarray(0, MAGIC.length - this.kept.length);
      checkMagic(magic, this.kept.length);
      this.kept.add(magic);
      at = magic.length;
    }
    while (at < chunk.length) {
      if (this.payloadLeft === 0 && this.partialHeader.length === 0) {
        const end = cutWholeItems(chunk, at, Math.min(chunk.length, at + this.listLeft), items);
        this.listLeft -= end - at;
        at = end;
        if (at === chunk.length) break;
      }
      if (this.payloadLeft === 0) at = this.readHeader(chunk, at);
      const payload = chunk.subarray(at, at + this.payloadLeft);
      at += payload.length;
      this.payloadLeft -= payload.length;
      if (!this.inItem) this.kept.add(payload);
      else if (this.payloadLeft > 0) this.item.add(payload);
      else {
        items.push(this.item.finish(payload));
        this.inItem = false;
      }
    }
    return items;
  }

  protected finish(): ListMeta {
    if (this.listStart < 0 || this.listLeft > 0 || this.payloadLeft > 0 || this.partialHeader.length > 0) {
      throw new WireError('TRUNCATED', 'the body stopped before the end of its list');
    }
    const kept = this.kept.view();
    const list = bytesField(ENVELOPE.raw, kept.subarray(this.listStart, this.listEnd));
    return readListMeta(Buffer.concat([kept.subarray(0, this.listStart), list, kept.subarray(this.listEnd)]));
  }

  private readHeader(chunk: Buffer, at: number): number {
    const carried = this.partialHeader.length;
    const bytes = carried ? Buffer.concat([this.partialHeader, chunk.subarray(at, at + MAX_HEADER_BYTES)]) : chunk;
    const from = carried ? 0 : at;
    const field = new FieldCursor(bytes, from);
    if (!field.nextHeader()) {
      this.partialHeader = Buffer.from(bytes.subarray(from));
      return chunk.length;
    }
    this.partialHeader = NOTHING;
    // A varint's value has been read along with its tag.
    const headerEnd = field.wireType === VARINT ? field.end : field.start;
    const length = field.end - headerEnd;
    const next = at + headerEnd - from - carried;
    const inList = this.listLeft > 0;
    if (!inList && field.number === ENVELOPE.raw) {
      expectType(field, LENGTH_DELIMITED);
      checkSize('a list', length, MAX_PROTOBUF_LIST_BYTES);
      if (this.listStart >= 0) throw malformed('the envelope holds two lists');
      this.listStart = this.kept.length;
      this.listEnd = this.kept.length;
      this.listLeft = length;
      return next;
    }
    this.payloadLeft = length;
    this.inItem = inList && field.number === ITEMS;
    if (this.inItem) {
      expectType(field, LENGTH_DELIMITED);
      checkSize('a list item', length, MAX_ITEM_BYTES);
    } else {
      this.kept.add(bytes.subarray(from, headerEnd));
      checkSize('a list envelope', this.kept.length + length, MAX_ENVELOPE_BYTES);
      if (inList) this.listEnd = this.kept.length + length;
    }
    if (inList) this.listLeft -= field.end - from;
    if (this.listLeft < 0) throw malformed('a field runs past the end of its list');
    return next;
  }
}
