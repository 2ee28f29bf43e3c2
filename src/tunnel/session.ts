import type { Http2Session, SessionOptions } from 'node:http2';
import type { Socket } from 'node:net';

// What both ends of a tunnel share. The hub dials, but the cloud is the HTTP/2 client: each stream is a CONNECT.

/** Node reverses the HTTP/2 roles only on a connection that has negotiated `h2`. */
export const ALPN = ['h2'];
export const MAX_STREAMS = 256;
/** Carries the hub's reason for a refusal. */
export const REASON_HEADER = 'holdfast-reason';
/** Pings also keep the connection's NAT mapping. */
export const HEARTBEAT_MS = 15_000;

// The most that a reader who has stopped can leave waiting, and the most that one stream has in flight.
const STREAM_WINDOW_BYTES = 1024 * 1024;
const CONNECTION_WINDOW_BYTES = 4 * STREAM_WINDOW_BYTES;
const QUIET_BEATS = 3;
const MAX_REASON_LENGTH = 400;

export const SESSION_OPTIONS: SessionOptions = {
  settings: { initialWindowSize: STREAM_WINDOW_BYTES, maxConcurrentStreams: MAX_STREAMS, enablePush: false },
  // In MB. Node refuses new streams above it, and by default a few dozen stalled ones would reach it.
  maxSessionMemory: 64,
  // Answers can wait minutes behind a log on a slow link. Node's default of 10 would stop the pings, and the peer,
  // hearing nothing, would hang up.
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

/** A session on its own would wait for its last write, which a dead link never takes. */
export function hangUp(session: Http2Session, socket: Socket, error?: Error): void {
  session.destroy(error);
  socket.destroy();
}

/** Text from the other end, fit for a status line or a terminal. */
export const printable = (text: string): string => text.replace(/[^ -~]+/g, ' ').slice(0, MAX_REASON_LENGTH);
