import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { createConnection } from 'node:net';
import { buffer } from 'node:stream/consumers';

// Just enough gRPC and protobuf to stand in for a runtime or a plugin. It needs only Node, so that a pod can run it.

const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);

/** A message from an object whose keys are field numbers. An array is a repeated field. */
export function encode(message) {
  const parts = Object.entries(message).flatMap(([number, values]) =>
    [values].flat().map((value) => {
      if (!value) return Buffer.alloc(0);
      if (value === true || typeof value === 'number') return Buffer.from([...varint(number * 8), ...varint(+value)]);
      const bytes = typeof value === 'string' ? Buffer.from(value) : encode(value);
      return Buffer.concat([Buffer.from([...varint(number * 8 + 2), ...varint(bytes.length)]), bytes]);
    }),
  );
  return Buffer.concat(parts);
}

/** The bytes of the field at the end of a path of field numbers. */
export function fieldAt(bytes, number, ...rest) {
  let at = 0;
  const next = () => (bytes[at] < 128 ? bytes[at++] : (bytes[at++] & 127) + next() * 128);
  while (at < bytes.length) {
    const [tag, value] = [next(), next()];
    if (tag === number * 8 + 2) {
      const found = bytes.subarray(at, at + value);
      return rest.length > 0 ? fieldAt(found, ...rest) : found;
    }
    if (tag % 8 === 2) at += value;
  }
  return Buffer.alloc(0);
}

function frame(message) {
  const bytes = encode(message);
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(bytes.length, 1);
  return Buffer.concat([prefix, bytes]);
}

/** Serves methods by their bare names. A method in `streaming` sends its one message and stays open. */
export async function serveGrpc(path, methods, streaming = []) {
  const server = createServer();
  server.on('stream', async (stream, headers) => {
    stream.on('error', () => {});
    const name = headers[':path'].split('/').at(-1);
    const request = await buffer(stream.iterator({ destroyOnReturn: false })).catch(() => undefined);
    if (!request || stream.destroyed) return;
    const head = { ':status': 200, 'content-type': 'application/grpc' };
    if (!methods[name]) {
      stream.respond({ ...head, 'grpc-status': 12, 'grpc-message': 'unknown method' }, { endStream: true });
      return;
    }
    stream.respond(head, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 }));
    stream[streaming.includes(name) ? 'write' : 'end'](frame(methods[name](request.subarray(5))));
  });
  await once(server.listen(path), 'listening');
  return server;
}

export async function callGrpc(path, method, message) {
  const session = connect('http://localhost', { createConnection: () => createConnection(path) });
  const headers = { ':method': 'POST', ':path': method, 'content-type': 'application/grpc', te: 'trailers' };
  await buffer(session.request(headers).end(frame(message)));
  session.close();
}
