import { once } from 'node:events';
import { type ClientHttp2Session, connect } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import protobuf from 'protobufjs';

const { root } = protobuf.parse(`
  syntax = "proto3";
  message Put { string key = 1; bytes value = 2; }
  message DeleteRange { string key = 1; string rangeEnd = 2; }
  message Operation { Put put = 2; DeleteRange deleteRange = 3; }
  message Txn { repeated Operation success = 2; }
  message Reply { message Header { int64 revision = 3; } Header header = 1; }
`);
const [TXN, REPLY] = [root.lookupType('Txn'), root.lookupType('Reply')];

/** etcd's default --max-txn-ops. */
export const MAX_OPERATIONS = 128;
/** A gRPC message follows a compression flag and its length. */
const PREFIX_BYTES = 5;

export type Operation = { put: { key: string; value: Buffer } } | { deleteRange: { key: string; rangeEnd: string } };

/**
 * Writes behind the API server's back. Its own write path would take minutes to load 100,000 objects,
 * and could not make 1,000 changes a second on the cores that it shares with the subject.
 */
export class Etcd {
  readonly #session: ClientHttp2Session;

  constructor(url: string) {
    // A session's errors also reach each of its streams.
    this.#session = connect(url).on('error', () => {});
  }

  /** Returns the new revision, which is the resourceVersion of every object put. */
  async commit(operations: Operation[]): Promise<string> {
    const message = TXN.encode({ success: operations }).finish();
    const prefix = Buffer.alloc(PREFIX_BYTES);
    prefix.writeUInt32BE(message.length, 1);
    const stream = this.#session.request({
      ':method': 'POST',
      ':path': '/etcdserverpb.KV/Txn',
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    stream.end(Buffer.concat([prefix, message]));
    const [[headers], body] = await Promise.all([once(stream, 'response'), buffer(stream)]);
    if (body.length === 0) throw new Error(`etcd refused a write: ${headers['grpc-message']}`);
    return REPLY.toObject(REPLY.decode(body.subarray(PREFIX_BYTES)), { longs: String }).header.revision;
  }

  close(): void {
    this.#session.destroy();
  }
}
