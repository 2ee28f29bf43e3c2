import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import type { Duplex } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { decodeFrame, decodeProtobuf, encodeProtobuf, PROTOBUF } from './fake/protobuf.js';
import { type OpenReply, Reply, readReply, Watch } from './reply.js';

export { decodeFrame, decodeProtobuf, encodeProtobuf, PROTOBUF, Reply, Watch };

/** Values of the Accept header, as client-go and kubectl send them. */
export const ACCEPT = {
  json: 'application/json',
  protobuf: `${PROTOBUF},application/json`,
  metadata: 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json',
  metadataList: 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json',
  table: 'application/json;as=Table;v=v1;g=meta.k8s.io,application/json',
  aggregatedDiscovery: 'application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json',
};

export interface ClientOptions {
  url: string;
  /** PEM, as are `cert` and `key`. */
  ca: string;
  cert?: string;
  key?: string;
  token?: string;
  /** HTTP/2 unless this is set. */
  http1?: boolean;
  /** Sent with every request. Names are in lower case. */
  headers?: OutgoingHttpHeaders;
}

export interface RequestOptions {
  method?: string;
  headers?: OutgoingHttpHeaders;
  accept?: string;
  gzip?: boolean;
  /** Strings and buffers go as they are. Objects go as JSON, or as protobuf if the content-type header says so. */
  body?: string | Buffer | object;
  /** Sends the body with no Content-Length. */
  unmeasured?: boolean;
  signal?: AbortSignal;
}

/** Node ends the readable side normally when a connection is lost, so the reset code has to be checked too. */
async function* wholeBody(stream: http2.ClientHttp2Stream): AsyncIterable<Buffer> {
  yield* stream;
  if (stream.rstCode) throw new Error(`The stream was aborted with HTTP/2 code ${stream.rstCode}`);
}

/** An HTTPS client for the hub or an API server. It sends paths exactly as given, and reconnects when it has to. */
export class Client {
  #session?: http2.ClientHttp2Session;
  readonly #sessions = new Set<http2.ClientHttp2Session>();
  readonly #agent = new https.Agent({ keepAlive: true });
  readonly #derived: Client[] = [];

  constructor(readonly options: ClientOptions) {}

  /** Another client, on connections of its own, that is closed along with this one. */
  with(options: Partial<ClientOptions>): Client {
    const client = new Client({
      ...this.options,
      ...options,
      headers: { ...this.options.headers, ...options.headers },
    });
    this.#derived.push(client);
    return client;
  }

  /** Resolves for any status. Rejects if the body is aborted, mis-measured or not the gzip it claims to be. */
  async request(path: string, options: RequestOptions = {}): Promise<Reply> {
    return readReply(await this.open(path, options), options.method);
  }

  get = (path: string, options?: RequestOptions) => this.request(path, options);
  delete = (path: string, options?: RequestOptions) => this.request(path, { method: 'DELETE', ...options });
  post = (path: string, body: RequestOptions['body'], options?: RequestOptions) =>
    this.request(path, { method: 'POST', body, ...options });
  put = (path: string, body: RequestOptions['body'], options?: RequestOptions) =>
    this.request(path, { method: 'PUT', body, ...options });
  /** A merge patch, unless the content-type header says otherwise. */
  patch = (path: string, body: RequestOptions['body'], options?: RequestOptions) =>
    this.request(path, { method: 'PATCH', body, ...options });

  /** Resolves when the headers arrive. `path` must ask for the watch itself, as in `?watch=true`. */
  async watch(path: string, options?: RequestOptions): Promise<Watch> {
    const watch = new Watch(await this.open(path, options));
    if (watch.status !== 200) await watch.ended;
    return watch;
  }

  /** Resolves when the headers arrive, for bodies that are read as a stream. */
  async open(path: string, options: RequestOptions = {}): Promise<OpenReply> {
    const { method = 'GET', signal } = options;
    const { headers, body } = this.#prepare(options);
    if (this.options.http1) {
      const request = this.#http1(path, { method, headers, signal }).end(body);
      const [response] = (await once(request, 'response')) as [IncomingMessage];
      return {
        status: response.statusCode ?? 0,
        headers: response.headers,
        body: response,
        close: () => request.destroy(),
      };
    }
    const session = this.#connect();
    const stream = session.request({ ':method': method, ':path': path, ...headers }, { endStream: !body, signal });
    if (body) stream.end(body);
    return new Promise((resolve, reject) => {
      stream.on('error', (error) => {
        // As Go's client does. API servers send GOAWAY to callers with no valid token.
        const turnedAway = stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM && session.closed;
        if (turnedAway) resolve(this.open(path, options));
        else reject(error.cause ?? error);
      });
      stream.on('close', () => reject(new Error('The stream closed before any response')));
      stream.on('response', ({ ':status': status = 0, ...received }) =>
        resolve({
          status,
          headers: received,
          body: wholeBody(stream),
          close: () => stream.close(http2.constants.NGHTTP2_CANCEL),
        }),
      );
    });
  }

  /** Asks to switch to 'websocket' or 'SPDY/3.1' over HTTP/1.1. `socket` is there after a 101; the caller closes it. */
  upgrade(path: string, protocol: string, options: RequestOptions = {}): Promise<{ reply: Reply; socket?: Duplex }> {
    const websocket = { 'sec-websocket-version': '13', 'sec-websocket-key': randomBytes(16).toString('base64') };
    const headers = { connection: 'Upgrade', upgrade: protocol, ...(protocol === 'websocket' && websocket) };
    const { method = protocol === 'websocket' ? 'GET' : 'POST', signal } = options;
    return new Promise((resolve, reject) => {
      // A connection that has asked for an upgrade is not fit for other requests, even after a refusal.
      this.#http1(path, { agent: false, method, signal, headers: { ...headers, ...this.#prepare(options).headers } })
        .on('error', reject)
        .on('upgrade', (response, socket, head) => {
          socket.allowHalfOpen = true;
          if (head.length > 0) socket.unshift(head);
          resolve({ reply: new Reply(101, response.headers, Buffer.alloc(0)), socket: socket.on('error', () => {}) });
        })
        .on('response', (response) =>
          buffer(response).then(
            (raw) => resolve({ reply: new Reply(response.statusCode ?? 0, response.headers, raw) }),
            reject,
          ),
        )
        .end();
    });
  }

  /** Drops every connection. The client can be used again afterwards. */
  close(): void {
    for (const session of this.#sessions) session.destroy(new Error('The client was closed'));
    for (const client of this.#derived) client.close();
    this.#agent.destroy();
  }

  #prepare({ method, accept, gzip, body, unmeasured, headers: extra }: RequestOptions) {
    const { token } = this.options;
    const headers: OutgoingHttpHeaders = {
      ...this.options.headers,
      ...(token && { authorization: `Bearer ${token}` }),
      ...(accept && { accept }),
      ...(gzip && { 'accept-encoding': 'gzip' }),
      ...(body && { 'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json' }),
      ...extra,
    };
    if (!body) return { headers };
    const encode = headers['content-type'] === PROTOBUF ? encodeProtobuf : JSON.stringify;
    const bytes = typeof body === 'string' || Buffer.isBuffer(body) ? body : encode(body);
    const chunked = this.options.http1 && { 'transfer-encoding': 'chunked' };
    const framing = unmeasured ? chunked : { 'content-length': Buffer.byteLength(bytes) };
    return { headers: { ...framing, ...headers }, body: bytes };
  }

  #http1(path: string, options: https.RequestOptions) {
    const { url, ca, cert, key } = this.options;
    return https.request(url, { agent: this.#agent, ...options, path, ca, cert, key }).on('error', () => {});
  }

  #connect(): http2.ClientHttp2Session {
    if (this.#session && !this.#session.closed && !this.#session.destroyed) return this.#session;
    const { url, ca, cert, key } = this.options;
    const session = http2.connect(url, { ca, cert, key, maxSessionMemory: 256 });
    this.#sessions.add(session);
    // A session's errors also reach each of its streams.
    this.#session = session.on('error', () => {}).on('close', () => this.#sessions.delete(session));
    return session;
  }
}
