import { stat } from 'node:fs/promises';
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from 'node:http2';
import { createConnection } from 'node:net';
import { Document, type Schema } from '../../kube/document/document.js';
import { bool, int, message, repeated, string, stringMap } from '../../kube/document/fields.js';
import { collect } from '../../kube/limits.js';

const CALL_TIMEOUT_MS = 10_000;
// The most that kubelet itself takes.
const MAX_REPLY_BYTES = 16 * 1024 * 1024;
// A gRPC message follows a byte that says whether it is compressed, and its length.
const PREFIX_BYTES = 5;

// Field numbers are those of k8s.io/cri-api/pkg/apis/runtime/v1/api.proto.
const IMAGE_SPEC = { image: string(1) };
const IMAGE_REQUEST = { image: message(1, IMAGE_SPEC) };
const IMAGE_REPLY = { image: message(1, { id: string(1), pinned: bool(8) }) };
const CONTAINERS = { containers: repeated(message(1, { imageRef: string(5), imageId: string(10) })) };
const SANDBOXES = { items: repeated(message(1, { id: string(1), createdAtNs: int(4) })) };
const SANDBOX_REQUEST = { id: string(1), verbose: bool(2) };
const STATUS_REQUEST = { verbose: bool(1) };
const INFO = { info: stringMap(2) };

const blank = <S extends Schema>(schema: S): Document<S> => new Document(schema, 'protobuf');

export interface Image {
  readonly id: string;
  /** Garbage collection never takes it. */
  readonly pinned: boolean;
}

/** One connection to the container runtime, by CRI. It only ever reads. */
export class ContainerRuntime {
  readonly #path: string;
  readonly #session: ClientHttp2Session;

  /** @param endpoint As kubelet takes it: `unix://` and a path, or the path alone. */
  constructor(endpoint: string) {
    const path = endpoint.replace(/^unix:\/\//, '');
    this.#path = path;
    this.#session = connect('http://localhost', { createConnection: () => createConnection({ path }) });
    // The call that is under way fails with the same cause.
    this.#session.on('error', () => {});
  }

  close(): void {
    this.#session.destroy();
  }

  /** The runtime resolves the name, as it does for kubelet. */
  async image(name: string): Promise<Image | undefined> {
    const request = blank(IMAGE_REQUEST).with({ image: blank(IMAGE_SPEC).with({ image: name }) });
    const image = (await this.#call('ImageService/ImageStatus', request, IMAGE_REPLY)).get('image');
    return image.get('id') ? { id: image.get('id'), pinned: image.get('pinned') } : undefined;
  }

  /** The ids of the images that containers use, running or not. Garbage collection spares those. */
  async imagesInUse(): Promise<Set<string>> {
    const containers = (await this.#call('RuntimeService/ListContainers', blank({}), CONTAINERS)).get('containers');
    return new Set(containers.map((one) => one.get('imageId') || one.get('imageRef')));
  }

  /** CRI has no field for it. Most runtimes show it in their configuration, and containerd 2 only in each sandbox. */
  async sandboxImage(): Promise<string | undefined> {
    const status = await this.#call('RuntimeService/Status', blank(STATUS_REQUEST).with({ verbose: true }), INFO);
    const configured = JSON.parse(status.get('info').get('config') ?? '{}').sandboxImage;
    if (configured) return configured;
    const sandboxes = (await this.#call('RuntimeService/ListPodSandbox', blank({}), SANDBOXES)).get('items');
    const [sandbox] = sandboxes.toSorted((a, b) => b.get('createdAtNs') - a.get('createdAtNs'));
    // The runtime makes its socket when it starts. A sandbox from before that may show an image that it no longer uses.
    if (!sandbox || sandbox.get('createdAtNs') / 1e6 < (await stat(this.#path)).mtimeMs) return undefined;
    const request = blank(SANDBOX_REQUEST).with({ id: sandbox.get('id'), verbose: true });
    const { image } = JSON.parse(
      (await this.#call('RuntimeService/PodSandboxStatus', request, INFO)).get('info').get('info') ?? '{}',
    );
    return image || undefined;
  }

  async #call<S extends Schema>(method: string, { bytes }: { bytes: Buffer }, reply: S): Promise<Document<S>> {
    const headers = {
      ':method': 'POST',
      ':path': `/runtime.v1.${method}`,
      'content-type': 'application/grpc',
      te: 'trailers',
    };
    const stream = this.#session.request(headers, { signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });
    const prefix = Buffer.alloc(PREFIX_BYTES);
    prefix.writeUInt32BE(bytes.length, 1);
    stream.end(Buffer.concat([prefix, bytes]));
    // The outcome is in the trailers, or in the headers of a reply that has no body.
    let outcome: IncomingHttpHeaders = {};
    stream.on('response', (received) => (outcome = received)).on('trailers', (received) => (outcome = received));
    const body = await collect(stream, MAX_REPLY_BYTES);
    if (outcome['grpc-status'] !== '0') throw new Error(`${method} failed: ${outcome['grpc-message'] ?? 'no answer'}`);
    return new Document(reply, 'protobuf', body.subarray(PREFIX_BYTES));
  }
}
