import type { ClientHttp2Stream, IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2';

/** The headers with which a neighbour agrees. Rejects if it refuses, or the stream closes first. */
export function agreement(stream: ClientHttp2Stream): Promise<IncomingHttpHeaders> {
  return new Promise((resolve, reject) => {
    stream.once('response', (headers) => {
      if (headers[':status'] === 200) return resolve(headers);
      reject(new Error(`the neighbour answered ${headers[':status']}`));
      stream.destroy();
    });
    stream.once('error', reject).once('close', () => reject(new Error('the neighbour closed the stream')));
  });
}

export function refuse(stream: ServerHttp2Stream, status: number): void {
  if (!stream.destroyed) stream.respond({ ':status': status }, { endStream: true });
}
