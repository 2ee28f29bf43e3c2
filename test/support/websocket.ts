import type { IncomingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';
import { WebSocket } from 'ws';
import { type Client, decodeFrame } from './client.js';
import { eventually } from './eventually.js';
import { brief } from './requests.js';

/** Opens a watch over a WebSocket. Resolves for any status. */
export async function watchOverWebSocket({ options }: Client, path: string, protocols: string[] = []) {
  const { url, ca, cert, key, token } = options;
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  // The API server demands an Origin, and takes any.
  const socket = new WebSocket(url + path, protocols, { ca, cert, key, headers, origin: 'https://localhost' });
  const messages: { data: Buffer; binary: boolean }[] = [];
  socket.on('message', (data: Buffer, binary) => messages.push({ data, binary }));
  /** Resolves with the close code: 1000 for a clean end, and 1006 for an abort. */
  const closed = new Promise<number>((resolve) => socket.on('close', resolve));
  const reply = await new Promise<{ status: number; headers: IncomingHttpHeaders; body?: string }>(
    (resolve, reject) => {
      socket
        .on('error', reject)
        .on('upgrade', ({ headers }) => socket.on('open', () => resolve({ status: 101, headers })));
      socket.on('unexpected-response', (_, response) =>
        text(response).then(
          (body) => resolve({ status: response.statusCode, headers: response.headers, body }),
          reject,
        ),
      );
    },
  );
  const events = () => messages.map(({ data, binary }) => (binary ? decodeFrame(data) : JSON.parse(`${data}`)));
  /** All events in brief, once there are this many. */
  const first = async (count: number) => {
    await eventually(() => messages.length >= count, { what: `${count} messages` });
    return events().map(brief);
  };
  return { ...reply, socket, messages, closed, events, first };
}
