import type { Duplex } from 'node:stream';

const NOTHING = Buffer.alloc(0);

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
    if (!from.readableEnded) to.destroy(new Error('the other side was cut off'));
    else if (to.writableFinished) to.destroy();
    else to.resume().once('finish', () => to.destroy());
  });
}
