import type { Http2Session, SessionOptions } from 'node:http2';
import type { Socket } from 'node:net';

// What both ends of a tunnel share. The hub dials, but the cloud is the HTTP/2 client: each stream is a CONNECT.

/** Node reverses the HTTP/2 roles only on a connection that has negotiated `h2`. */
export const ALPN = ['h2'];
export const MAX_STREAMS = 256;
/** The response header in which the hub says why it could not reach kubelet. */
export const REASON_HEADER = 'holdfast-reason';
/** The interval between pings, which also keep a NAT from forgetting the connection. */
export const HEARTBEAT_MS = 15_000;

// This limits what one stream has in flight, and so what is held in memory for a reader that has stopped reading.
const STREAM_WINDOW_BYTES = 1024 * 1024;
const CONNECTION_WINDOW_BYTES = 4 * STREAM_WINDOW_BYTES;
const QUIET_BEATS = 3;
const MAX_REASON_LENGTH = 400;

export const SESSION_OPTIONS: SessionOptions = {
  settings: { initialWindowSize: STREAM_WINDOW_BYTES, maxConcurrentStreams: MAX_STREAMS, enablePush: false },
  // Node refuses new streams once a session holds this many MB. A few dozen stalled streams would reach its default.
  maxSessionMemory: 64,
  // On a slow link, the answers to pings can wait minutes behind a pod's log. Node by default stops sending pings when
  // 10 are unanswered, and the peer would then hear nothing and hang up.
  maxOutstandingPings: 1000,
};

/** Opens the connection's window, and destroys the session once the peer has been silent for three heartbeats. */
export function maintain(session: Http2Session, socket: Socket, heartbeatMs: number): void {
  session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
  let heard = socket.bytesRead;
  let quietBeats = 0;
  // On a slow link a ping can wait long behind data. So any byte counts, and both ends ping, busy or not.
  const timer = setInterval(() => {
    quietBeats = socket.bytesRead === heard ? quietBeats + 1 : 0;
    heard = socket.bytesRead;
    if (quietBeats >= QUIET_BEATS) hangUp(session, socket, new Error('the other end has gone silent'));
    else ping(session);
  }, heartbeatMs).unref();
  session.once('close', () => clearInterval(timer));
}

export function ping(session: Http2Session): void {
  if (!session.destroyed) session.ping(() => {});
}

/** Destroys the socket too, because the session would wait for its last write, which never finishes on a dead link. */
export function hangUp(session: Http2Session, socket: Socket, error?: Error): void {
  session.destroy(error);
  socket.destroy();
}

/** Makes text from the other end safe to put in an HTTP status line or on a terminal. */
export const printable = (text: string): string => text.replace(/[^ -~]+/g, ' ').slice(0, MAX_REASON_LENGTH);
