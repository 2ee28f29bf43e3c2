import { type EventType, type TypedItem, type WatchDecoder, type WatchEvent, WireError } from '../codec.js';
import { checkSize, MAX_ITEM_BYTES } from '../limits.js';
import { BoundedBuffer, StrictDecoder } from '../stream-decoder.js';
import { eventType } from '../wire-terms.js';
import { bytesField, fieldHeader, malformed } from './fields.js';
import { child, standalone, text, unwrap } from './object.js';

const PREFIX_BYTES = 4;
const EVENT = { type: 1, object: 2 } as const;
const RAW_EXTENSION = 1;

function readEvent(frame: Buffer): WatchEvent {
  const message = frame.subarray(PREFIX_BYTES);
  const event = eventType(text(message, EVENT.type));
  const body = child(child(message, EVENT.object), RAW_EXTENSION);
  try {
    return { event, frame, ...unwrap(body) };
  } catch {
    // The frame arrived whole, so an object that stops early is no fault of the link.
    throw malformed('a watch event holds no whole object');
  }
}

export class ProtobufWatchDecoder extends StrictDecoder<WatchEvent, void> implements WatchDecoder {
  private readonly frame = new BoundedBuffer('a watch event', PREFIX_BYTES + MAX_ITEM_BYTES);
  private prefixRead = 0;
  private declared = 0;

  protected read(chunk: Buffer): WatchEvent[] {
    const events: WatchEvent[] = [];
    let start = 0;
    for (;;) {
      for (let at = start; this.prefixRead < PREFIX_BYTES && at < chunk.length; this.prefixRead++) {
        this.declared = this.declared * 256 + chunk.readUInt8(at++);
      }
      if (this.prefixRead < PREFIX_BYTES) break;
      checkSize('a watch event', this.declared, MAX_ITEM_BYTES);
      const end = start + PREFIX_BYTES + this.declared - this.frame.length;
      if (end > chunk.length) break;
      events.push(readEvent(this.frame.finish(chunk.subarray(start, end))));
      this.prefixRead = 0;
      this.declared = 0;
      start = end;
    }
    this.frame.add(chunk.subarray(start));
    return events;
  }

  protected finish(): void {
    if (this.frame.length > 0) throw new WireError('TRUNCATED', 'the watch stopped inside an event');
  }
}

export function watchEvent(event: EventType, { type, item }: TypedItem): WatchEvent {
  const body = standalone({ type, item });
  const bodyLength = body.reduce((sum, part) => sum + part.length, 0);
  const rawHeader = fieldHeader(RAW_EXTENSION, bodyLength);
  const objectHeader = fieldHeader(EVENT.object, rawHeader.length + bodyLength);
  const prefix = Buffer.alloc(PREFIX_BYTES);
  const frame = Buffer.concat([prefix, bytesField(EVENT.type, event), objectHeader, rawHeader, ...body]);
  frame.writeUInt32BE(frame.length - PREFIX_BYTES);
  return { event, frame, type, item };
}
