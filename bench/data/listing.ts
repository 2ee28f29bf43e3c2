import protobuf from 'protobufjs';
import { PROTOBUF, type Reply } from '../../test/support/client.js';

// The tests' decoder takes longer over a list than any subject does, so this one skips all that is not checked.
const ENVELOPE = protobuf
  .parse(`
    syntax = "proto3";
    message ObjectMeta { string name = 1; string namespace = 3; string resourceVersion = 6; }
    message Item { ObjectMeta metadata = 1; }
    message ListMeta { string resourceVersion = 2; }
    message List { ListMeta metadata = 1; repeated Item items = 2; }
    message Envelope { List list = 2; }
  `)
  .root.lookupType('Envelope');
const MAGIC = 'k8s\0';

export interface Listing {
  metadata: { resourceVersion: string };
  items: { metadata: { name: string; namespace: string; resourceVersion: string } }[];
}

/** Throws on a body that is cut short, in either encoding. */
export function decodeListing(reply: Reply): Listing {
  if (!reply.headers['content-type']?.startsWith(PROTOBUF)) return JSON.parse(reply.text);
  return ENVELOPE.toObject(ENVELOPE.decode(reply.body.subarray(MAGIC.length)), { arrays: true }).list;
}
