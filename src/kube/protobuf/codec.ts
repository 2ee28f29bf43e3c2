import type { Codec } from '../codec.js';
import { INITIAL_EVENTS_END, STATUS_TYPE, type StatusSummary } from '../wire-terms.js';
import { frameList, ITEMS, makeListMeta, prefixLength } from './envelope.js';
import { bytesField, fieldHeader, findField, readInt32, varintField } from './fields.js';
import { ProtobufListDecoder } from './list.js';
import {
  child,
  children,
  MAP_ENTRY,
  METADATA,
  meta,
  metadataMap,
  OBJECT_META,
  standalone,
  text,
  unwrap,
  withResourceVersion,
} from './object.js';
import { ProtobufWatchDecoder, watchEvent } from './watch.js';

const STATUS = { status: 2, message: 3, reason: 4, details: 5, code: 6 } as const;
const DETAILS_CAUSES = 4;
const CAUSE_REASON = 1;

const ENDS_INITIAL_EVENTS = bytesField(
  OBJECT_META.annotations,
  Buffer.concat([bytesField(MAP_ENTRY.key, INITIAL_EVENTS_END), bytesField(MAP_ENTRY.value, 'true')]),
);

export const protobufCodec: Codec = {
  encoding: 'protobuf',
  contentType: 'application/vnd.kubernetes.protobuf',
  watchContentType: 'application/vnd.kubernetes.protobuf;stream=watch',
  listDecoder: () => new ProtobufListDecoder(),
  watchDecoder: () => new ProtobufWatchDecoder(),
  meta,
  unwrap,
  wrap: (object) => Buffer.concat(standalone(object)),
  watchEvent,
  bookmark(type, resourceVersion, endsInitialEvents) {
    const metadata = [bytesField(OBJECT_META.resourceVersion, resourceVersion)];
    if (endsInitialEvents) metadata.push(ENDS_INITIAL_EVENTS);
    return watchEvent('BOOKMARK', { type, item: bytesField(METADATA, Buffer.concat(metadata)) });
  },
  endsInitialEvents: ({ event, item }) =>
    event === 'BOOKMARK' && metadataMap(item, 'annotations').get(INITIAL_EVENTS_END) === 'true',
  errorEvent(code, reason, message) {
    const item = Buffer.concat([
      bytesField(METADATA, ''),
      bytesField(STATUS.status, 'Failure'),
      bytesField(STATUS.message, message),
      bytesField(STATUS.reason, reason),
      varintField(STATUS.code, code),
    ]);
    return watchEvent('ERROR', { type: STATUS_TYPE, item });
  },
  withResourceVersion,
  makeListMeta,
  frameList,
  itemPrefix: (_index, itemLength) => fieldHeader(ITEMS, itemLength),
  itemPrefixLength: prefixLength,
};

export function readProtobufStatus(item: Buffer): StatusSummary {
  const code = findField(item, STATUS.code);
  return {
    code: code ? readInt32(item, code) : 0,
    reason: text(item, STATUS.reason),
    message: text(item, STATUS.message),
    causes: children(child(item, STATUS.details), DETAILS_CAUSES).map((cause) => text(cause, CAUSE_REASON)),
  };
}
