import type { Codec, Encoding } from './codec.js';
import { jsonCodec, readJsonStatus } from './json/codec.js';
import { metadataMap as jsonMap } from './json/object.js';
import { protobufCodec, readProtobufStatus } from './protobuf/codec.js';
import { metadataMap as protobufMap } from './protobuf/object.js';
import type { StatusSummary } from './wire-terms.js';

export const codecs: Record<Encoding, Codec> = { json: jsonCodec, protobuf: protobufCodec };

const metadataMaps = { json: jsonMap, protobuf: protobufMap };

/** Reads an unwrapped Status. Absent fields are 0 or empty. */
export function readStatus(encoding: Encoding, item: Buffer): StatusSummary {
  return encoding === 'json' ? readJsonStatus(item) : readProtobufStatus(item);
}

export function readLabels(encoding: Encoding, item: Buffer): ReadonlyMap<string, string> {
  return metadataMaps[encoding](item, 'labels');
}

export function readAnnotations(encoding: Encoding, item: Buffer): ReadonlyMap<string, string> {
  return metadataMaps[encoding](item, 'annotations');
}
