import type { Socket } from 'node:net';
import { KIB, MIB } from '../../base/sizes.js';
import type { Line, LineListener } from '../neighbour.js';
import type { Site } from '../site.js';

export const MAX_MESSAGE_BYTES = 256 * KIB;
const MAX_UNREAD_BYTES = MIB;

/** A socket that listens on every address shows an IPv4 peer as IPv6. */
export const peerOf = (socket: Socket): string => (socket.remoteAddress ?? '').replace(/^::ffff:(?=.*\.)/, '');

/** Carries messages over a socket, one to a line of text. */
export function runLine(site: Site, name: string, socket: Socket, role: 'dialled' | 'accepted', serial?: number): void {
  const line: Line = {
    address: peerOf(socket),
    serial,
    send(message) {
      if (socket.writableLength > MAX_UNREAD_BYTES) site.cutOff(name, 'it does not read what it is sent');
      else socket.write(`${message}\n`);
    },
    close: () => void socket.destroy(),
  };
  // A hub may dial several addresses at once. It speaks only on the line that it keeps.
  let listener: LineListener | undefined = role === 'dialled' ? site.attach(name, line) : undefined;
  let partial = '';
  socket.setNoDelay().setEncoding('utf8');
  socket.once('close', () => listener?.closed());
  socket.on('data', (chunk: string) => {
    socket.setTimeout(0);
    listener ??= site.attach(name, line);
    const messages = chunk.split('\n');
    messages[0] = partial + messages[0];
    const tooLong = messages.some(({ length }) => length > MAX_MESSAGE_BYTES);
    partial = messages.pop() ?? '';
    if (tooLong) site.cutOff(name, `a message of more than ${MAX_MESSAGE_BYTES / KIB} KiB`);
    for (const message of messages) listener?.message(message);
  });
}
