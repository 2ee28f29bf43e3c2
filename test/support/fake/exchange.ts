import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { gzipSync } from 'node:zlib';
import type { Json, KubeObject, WatchEvent } from './objects.js';
import { decodeProtobuf, encodeFrame, encodeProtobuf, hasProtobuf, PROTOBUF } from './protobuf.js';
import type { LoggedRequest } from './request.js';
import { ApiError } from './status.js';

const META = 'meta.k8s.io/v1';

interface Format {
  protobuf: boolean;
  /** The `as` parameter of the Accept header. */
  as?: string;
}

const alphabetical = (_key: string, value: Json) =>
  value?.constructor === Object
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value;

function convert(object: KubeObject, as?: string): KubeObject {
  const partial = ({ metadata }: KubeObject) => ({ kind: 'PartialObjectMetadata', apiVersion: META, metadata });
  if (!as || object.kind === 'Status') return object;
  if (as === 'PartialObjectMetadata') return partial(object);
  if (as !== 'Table')
    return { kind: as, apiVersion: META, metadata: object.metadata, items: object.items.map(partial) };
  return {
    kind: 'Table',
    apiVersion: META,
    metadata: object.items ? object.metadata : { resourceVersion: object.metadata.resourceVersion },
    columnDefinitions: [
      { name: 'Name', type: 'string', format: 'name', description: '', priority: 0 },
      { name: 'Created At', type: 'date', format: '', description: '', priority: 0 },
    ],
    rows: (object.items ?? [object]).map((item: KubeObject) => ({
      cells: [item.metadata.name, item.metadata.creationTimestamp],
      object: partial(item),
    })),
  };
}

/** One request and the ways to answer it. An intercept may also use `response` directly. */
export class Exchange {
  /** Set before the answer is made: it is computed at once but goes out only when this resolves. Not for watches. */
  holdUntil?: Promise<unknown>;
  /** Set before the answer is made: the response is aborted after this many bytes of its body. Not for watches. */
  abortAfterBytes?: number;
  /** Custom resources are JSON only, with their keys in alphabetical order. */
  custom = false;

  constructor(
    readonly request: LoggedRequest,
    /** Over HTTP/2 this is Node's compatible response object. */
    readonly response: ServerResponse,
    readonly gzipAboveBytes: number,
    /** The connection, if the request asks for an upgrade. */
    readonly upgradeSocket?: Duplex,
  ) {}

  /** The request's body, decoded. */
  get object(): KubeObject {
    const { body, headers } = this.request;
    try {
      const object = headers['content-type'] === PROTOBUF ? decodeProtobuf(body) : JSON.parse(body.toString());
      return { metadata: {}, ...object };
    } catch (error) {
      throw new ApiError(400, `the body cannot be decoded: ${error}`);
    }
  }

  /** Answers with an object or a list, in the form that the Accept header asks for. */
  send(code: number, object: KubeObject, headers: OutgoingHttpHeaders = {}): void {
    const format = this.#negotiate(object.kind ?? '', !!object.items);
    const converted = convert(object, format.as);
    const body = format.protobuf ? encodeProtobuf(converted) : this.#json(converted);
    this.sendBytes(code, body, { 'content-type': format.protobuf ? PROTOBUF : 'application/json', ...headers });
  }

  /** Answers with a Status. */
  fail(error: ApiError | number, headers: OutgoingHttpHeaders = {}): void {
    const { code, status } = typeof error === 'number' ? new ApiError(error) : error;
    const retryAfter = status.details?.retryAfterSeconds;
    this.send(code, status, { ...(retryAfter && { 'retry-after': `${retryAfter}` }), ...headers });
  }

  /** Answers with these bytes, gzipped if they are many and the caller accepts it. JSON unless `headers` say otherwise. */
  sendBytes(code: number, content: string | Buffer, headers: OutgoingHttpHeaders = {}): void {
    const plain = Buffer.from(content);
    const gzip = plain.length > this.gzipAboveBytes && /\bgzip\b/.test(`${this.request.headers['accept-encoding']}`);
    const body = gzip ? gzipSync(plain, { level: 1 }) : plain;
    const write = () => {
      this.begin(code, {
        'content-type': 'application/json',
        ...(gzip && { 'content-encoding': 'gzip', vary: 'Accept-Encoding' }),
        // Go states a length only for a body that fits its write buffer.
        ...(body.length <= 2048 && { 'content-length': body.length }),
        ...headers,
      });
      if (this.abortAfterBytes === undefined) this.response.end(body);
      else this.response.write(body.subarray(0, this.abortAfterBytes), () => this.abort());
    };
    if (this.holdUntil) this.holdUntil.then(write, () => this.abort());
    else write();
  }

  /** Sends the headers of a watch of this kind, and returns the function that sends an event. */
  beginWatch(kind: string): (event: WatchEvent) => void {
    const { protobuf, as } = this.#negotiate(kind, false);
    this.begin(200, { 'content-type': protobuf ? `${PROTOBUF};stream=watch` : 'application/json' });
    return ({ type, object }) => {
      const converted = convert(object, as);
      this.response.write(
        protobuf
          ? encodeFrame({ type, object: converted })
          : `{"type":"${type}","object":${this.#json(converted).trimEnd()}}\n`,
      );
    };
  }

  /** Sends the headers now. */
  begin(code: number, headers: OutgoingHttpHeaders): void {
    this.request.status = code;
    this.response.writeHead(code, { 'cache-control': 'no-cache, private', ...headers });
    if (this.request.httpVersion !== '2.0') this.response.flushHeaders();
  }

  /** Resets the HTTP/2 stream, or closes the HTTP/1.1 connection. */
  abort(): void {
    this.response.destroy(new Error('aborted on purpose'));
  }

  #json(object: KubeObject): string {
    const sorted = this.custom && object.kind !== 'Status' && object.apiVersion !== META;
    return `${JSON.stringify(object, sorted ? alphabetical : undefined)}\n`;
  }

  #negotiate(kind: string, list: boolean): Format {
    const forms = ['Table', list ? 'PartialObjectMetadataList' : 'PartialObjectMetadata'];
    for (const clause of (this.request.headers.accept || '*/*').split(',')) {
      const type = clause.split(';')[0]?.trim() ?? '';
      const as = /;\s*as=(\w+)/.exec(clause)?.[1];
      if (as && !forms.includes(as)) continue;
      if (['application/json', 'application/*', '*/*'].includes(type)) return { protobuf: false, as };
      if (type === PROTOBUF && (as ? as !== 'Table' : hasProtobuf(kind) && !this.custom)) return { protobuf: true, as };
    }
    if (kind === 'Status') return { protobuf: false };
    throw new ApiError(406, `${kind} cannot be served as ${this.request.headers.accept}`);
  }
}
