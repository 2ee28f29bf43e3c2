import type { Duplex } from 'node:stream';

const NOTHING = Buffer.alloc(0);
const LINGER_MS = 1000;

/**
 * Copies bytes both ways between a socket and another socket or an HTTP/2 stream. When one direction ends, the other
 * stays open. When either side closes, so does the other.
 */
export function splice(socket: Duplex, other: Duplex): void {
  // Stop writing once the peer has reset the stream. A write would fail and discard the data that is still unread, or
  // would wait for flow control and keep the stream open for ever.
  other.once('aborted', () => {
    socket.unpipe(other).resume();
    if (other.readableEnded) other.destroy();
    else other.once('end', () => other.destroy());
  });
  forward(socket, other);
  forward(other, socket);
}

function forward(from: Duplex, to: Duplex): void {
  from.pipe(to, { end: false });
  // Node does not report the reset of a stream after `end()`, so `end()` is called only once all is written.
  from.once('end', () => to.writable && to.write(NOTHING, () => to.end()));
  from.on('error', () => {});
  from.once('close', () => {
    if (!from.readableEnded) retire(to.end(), new Error('the other side was cut off'));
    else if (to.writableFinished) retire(to);
    else to.resume().once('finish', () => retire(to));
  });
}

/**
 * The HTTP/2 library in Node 24 drops a connection that receives 1,000 frames for streams that it has reset. So a side
 * is paused for a while before it is destroyed, until flow control stops the peer.
 */
function retire(side: Duplex, error?: Error): void {
  if (!side.destroyed) setTimeout(() => side.destroy(error), LINGER_MS).unref();
  side.pause();
}
