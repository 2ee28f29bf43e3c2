import { type EventType, type TypedItem, type WatchDecoder, type WatchEvent, WireError } from '../codec.js';
import { MAX_ITEM_BYTES } from '../limits.js';
import { BoundedBuffer, StrictDecoder } from '../stream-decoder.js';
import { eventType } from '../wire-terms.js';
import { standalone, toItem } from './object.js';
import { ObjectScanner } from './object-scanner.js';
import { compact, expected, isSpace, MemberCursor, NEWLINE, readString, skipSpace } from './scan.js';

function readEvent(frame: Buffer, spaced: boolean): WatchEvent {
  let type = '';
  let object: Buffer | undefined;
  for (const cursor = new MemberCursor(frame); cursor.next(); ) {
    if (cursor.is('type')) type = readString(frame, cursor.start);
    else if (cursor.is('object')) object = frame.subarray(cursor.start, cursor.end);
  }
  if (!object) throw expected('an object in the event');
  return { event: eventType(type), frame, ...toItem(spaced ? compact(object) : object) };
}

/** Events are found by their brackets, since a pretty-printed one spans lines. Each then waits for its newline. */
export class JsonWatchDecoder extends StrictDecoder<WatchEvent, void> implements WatchDecoder {
  private readonly frame = new BoundedBuffer('a watch event', MAX_ITEM_BYTES);
  private readonly scanner = new ObjectScanner(1);
  private awaitsNewline = false;

  protected read(chunk: Buffer): WatchEvent[] {
    const events: WatchEvent[] = [];
    let frameStart = 0;
    for (let at = 0; at < chunk.length; ) {
      if (this.awaitsNewline) {
        const byte = chunk[at];
        if (isSpace(byte)) at++;
        if (isSpace(byte) && byte !== NEWLINE) continue;
        events.push(readEvent(this.frame.finish(chunk.subarray(frameStart, at)), this.scanner.spaced));
        this.awaitsNewline = false;
        frameStart = at;
        continue;
      }
      if (!this.scanner.open) at = skipSpace(chunk, at);
      if (at === chunk.length) break;
      at = this.scanner.scan(chunk, at);
      if (at < 0) break;
      this.awaitsNewline = true;
    }
    this.frame.add(chunk.subarray(frameStart));
    return events;
  }

  protected finish(): void {
    if (this.scanner.open || this.awaitsNewline) throw new WireError('TRUNCATED', 'the watch stopped inside an event');
  }
}

const EVENT_END = Buffer.from('}\n');

export function watchEvent(event: EventType, { type, item }: TypedItem): WatchEvent {
  const object = { type, item: item.includes(NEWLINE) ? compact(item) : item };
  const frame = Buffer.concat([Buffer.from(`{"type":"${event}","object":`), ...standalone(object), EVENT_END]);
  return { event, frame, ...object };
}
