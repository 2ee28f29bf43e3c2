import type { Duplex } from 'node:stream';

const NOTHING = Buffer.alloc(0);
const LINGER_MS = 1000;

/**
 * Copies both ways between a socket and another, or an HTTP/2 stream. The end of one direction is passed on alone;
 * when either side closes, so does the other.
 */
export function splice(socket: Duplex, other: Duplex): void {
  // The peer has reset the stream. A write would now fail and discard what is still to be read, and one that waits
  // for the peer's window would keep the stream open for ever.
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
  // Node reports no reset of a stream that is ending, so the end waits until all is written.
  from.once('end', () => to.writable && to.write(NOTHING, () => to.end()));
  from.on('error', () => {});
  from.once('close', () => {
    if (!from.readableEnded) retire(to.end(), new Error('the other side was cut off'));
    else if (to.writableFinished) retire(to);
    else to.resume().once('finish', () => retire(to));
  });
}

/**
 * The HTTP/2 library in Node 24 drops a whole connection after 1,000 frames for streams that it has reset. So the
 * peer's data is first left to come to rest against its window.
 */
function retire(side: Duplex, error?: Error): void {
  if (!side.destroyed) setTimeout(() => side.destroy(error), LINGER_MS).unref();
  side.pause();
}
