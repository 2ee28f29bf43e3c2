import protobuf from 'protobufjs';
import { PROTOBUF, type Reply } from '../../support/client.js';
import type { KubeObject } from '../../support/fake/objects.js';

// Apart from the hub's own schemas, so that a wrong field number there cannot cancel out.
const { root } = protobuf.parse(`
  syntax = "proto3";
  message Meta { string name = 1; }
  message Endpoints {
    message Address { string ip = 1; }
    message Port { int32 port = 2; }
    message Subset { repeated Address addresses = 1; repeated Port ports = 3; }
    Meta metadata = 1; repeated Subset subsets = 2;
  }
  message EndpointSlice {
    message Endpoint { repeated string addresses = 1; }
    message Port { int32 port = 3; }
    Meta metadata = 1; repeated Endpoint endpoints = 2; repeated Port ports = 3;
  }
  message List { repeated bytes items = 2; }
  message Envelope { List list = 2; }
`);

/** A list's items, with the addresses and ports of Endpoints and EndpointSlices in either encoding. */
export function itemsOf(reply: Reply): KubeObject[] {
  const { kind, items } = reply.object;
  if (reply.headers['content-type'] !== PROTOBUF || !kind.startsWith('Endpoint')) return items;
  const type = root.lookupType(kind.replace(/List$/, ''));
  const { list } = root.lookupType('Envelope').decode(reply.body.subarray('k8s\0'.length));
  return list.items.map((item) => type.toObject(type.decode(item), { arrays: true }));
}
