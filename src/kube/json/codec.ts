import type { Codec } from '../codec.js';
import { INITIAL_EVENTS_END, STATUS_TYPE, type StatusSummary } from '../wire-terms.js';
import { frameList, makeListMeta } from './envelope.js';
import { JsonListDecoder } from './list.js';
import { meta, metadataMap, standalone, unwrap, withResourceVersion } from './object.js';
import { elements, expected, findValue, readString, valueEnd } from './scan.js';
import { JsonWatchDecoder, watchEvent } from './watch.js';

const NOTHING = Buffer.alloc(0);
const SEPARATOR = Buffer.from(',');
const LINE_END = Buffer.from('\n');

const encode = (value: object): Buffer => Buffer.from(JSON.stringify(value));

export const jsonCodec: Codec = {
  encoding: 'json',
  contentType: 'application/json',
  watchContentType: 'application/json',
  listDecoder: () => new JsonListDecoder(),
  watchDecoder: () => new JsonWatchDecoder(),
  meta,
  unwrap,
  wrap: (object) => Buffer.concat([...standalone(object), LINE_END]),
  watchEvent,
  bookmark(type, resourceVersion, endsInitialEvents) {
    const annotations = endsInitialEvents ? { [INITIAL_EVENTS_END]: 'true' } : undefined;
    return watchEvent('BOOKMARK', { type, item: encode({ metadata: { resourceVersion, annotations } }) });
  },
  endsInitialEvents: ({ event, item }) =>
    event === 'BOOKMARK' && metadataMap(item, 'annotations').get(INITIAL_EVENTS_END) === 'true',
  errorEvent: (code, reason, message) =>
    watchEvent('ERROR', {
      type: STATUS_TYPE,
      item: encode({ metadata: {}, status: 'Failure', message, reason, code }),
    }),
  withResourceVersion,
  makeListMeta,
  frameList,
  itemPrefix: (index) => (index === 0 ? NOTHING : SEPARATOR),
  itemPrefixLength: () => SEPARATOR.length,
};

export function readJsonStatus(item: Buffer): StatusSummary {
  const text = (name: string, objectStart = 0): string => {
    const start = findValue(item, [name], objectStart);
    return start === undefined ? '' : readString(item, start);
  };
  const codeStart = findValue(item, ['code']);
  const code = codeStart === undefined ? 0 : Number(item.toString('latin1', codeStart, valueEnd(item, codeStart)));
  if (!Number.isInteger(code)) throw expected('a whole number as the code');
  const causes = findValue(item, ['details', 'causes']);
  return {
    code,
    reason: text('reason'),
    message: text('message'),
    causes: causes === undefined ? [] : Array.from(elements(item, causes), (cause) => text('reason', cause.start)),
  };
}
