import { stat } from 'node:fs/promises';
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from 'node:http2';
import { createConnection } from 'node:net';
import { Document, type Schema } from '../../kube/document/document.js';
import { bool, int, message, repeated, string, stringMap } from '../../kube/document/fields.js';
import { collect } from '../../kube/limits.js';

const CALL_TIMEOUT_MS = 10_000;
// kubelet's own limit.
const CHANGE_TIMEOUT_MS = 120_000;
// The most that kubelet itself takes.
const MAX_REPLY_BYTES = 16 * 1024 * 1024;
// A gRPC message follows a byte that says whether it is compressed, and its length.
const PREFIX_BYTES = 5;

// Field numbers are those of k8s.io/cri-api/pkg/apis/runtime/v1/api.proto.
const IMAGE_SPEC = { image: string(1) };
const IMAGE_REQUEST = { image: message(1, IMAGE_SPEC) };
const IMAGE_REPLY = { image: message(1, { id: string(1), pinned: bool(8) }) };
const SANDBOX_REQUEST = { id: string(1), verbose: bool(2) };
const STATUS_REQUEST = { verbose: bool(1) };
const INFO = { info: stringMap(2) };
const ID = { id: string(1) };
const SANDBOX_FILTER = { labels: stringMap(3) };
const SANDBOX = { id: string(1), metadata: message(2, { uid: string(2) }), state: int(3), createdAtNs: int(4) };
const SANDBOXES = { items: repeated(message(1, SANDBOX)) };
const CONTAINER_FILTER = { labels: stringMap(4) };
const ATTEMPT = { name: string(1), attempt: int(2) };
const CONTAINER = { ...ID, sandboxId: string(2), metadata: message(3, ATTEMPT), state: int(6) };
const CONTAINERS = { containers: repeated(message(1, { ...CONTAINER, imageRef: string(5), imageId: string(10) })) };
const CONTAINER_STATUS = { status: message(1, { exitCode: int(7), logPath: string(15) }) };
const EXEC = { ...ID, command: repeated(string(2)), tty: bool(3), stdin: bool(4), stdout: bool(5), stderr: bool(6) };
const ATTACH = { ...ID, stdin: bool(2), tty: bool(3), stdout: bool(4), stderr: bool(5) };
const PORT_FORWARD = { ...ID, ports: repeated(int(2)) };
const STOP = { ...ID, graceSeconds: int(2) };
const STREAM = { url: string(1) };
const CONTAINER_STATES = ['created', 'running', 'exited', 'unknown'] as const;

const blank = <S extends Schema>(schema: S): Document<S> => new Document(schema, 'protobuf');

export interface Image {
  readonly id: string;
  /** Garbage collection never takes it. */
  readonly pinned: boolean;
}

export interface Sandbox {
  readonly id: string;
  readonly podUid: string;
  readonly ready: boolean;
  readonly createdAtNs: number;
}

export interface Container {
  readonly id: string;
  readonly sandboxId: string;
  readonly name: string;
  /** Its restart count. */
  readonly attempt: number;
  readonly state: (typeof CONTAINER_STATES)[number];
}

export type Streams = Readonly<Record<'tty' | 'stdin' | 'stdout' | 'stderr', boolean>>;

/** One connection to the container runtime, by CRI. The hub only reads. Streams and stops are for root's commands. */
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

  /** kubelet makes the pod another, and runs its init containers again. */
  async stopSandbox(id: string): Promise<void> {
    await this.#call('RuntimeService/StopPodSandbox', blank(ID).with({ id }), {}, CHANGE_TIMEOUT_MS);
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

  async sandboxesOf(namespace: string, podName: string): Promise<Sandbox[]> {
    const labels = new Map([
      ['io.kubernetes.pod.namespace', namespace],
      ['io.kubernetes.pod.name', podName],
    ]);
    const request = blank({ filter: message(1, SANDBOX_FILTER) }).with({
      filter: blank(SANDBOX_FILTER).with({ labels }),
    });
    return (await this.#call('RuntimeService/ListPodSandbox', request, SANDBOXES)).get('items').map((one) => ({
      id: one.get('id'),
      podUid: one.get('metadata').get('uid'),
      ready: one.get('state') === 0,
      createdAtNs: one.get('createdAtNs'),
    }));
  }

  async containersOf(podUid: string): Promise<Container[]> {
    const filter = blank(CONTAINER_FILTER).with({ labels: new Map([['io.kubernetes.pod.uid', podUid]]) });
    const request = blank({ filter: message(1, CONTAINER_FILTER) }).with({ filter });
    return (await this.#call('RuntimeService/ListContainers', request, CONTAINERS)).get('containers').map((one) => ({
      id: one.get('id'),
      sandboxId: one.get('sandboxId'),
      name: one.get('metadata').get('name'),
      attempt: one.get('metadata').get('attempt'),
      state: CONTAINER_STATES[one.get('state')] ?? 'unknown',
    }));
  }

  async containerStatus(id: string): Promise<{ exitCode: number; logPath: string }> {
    const reply = await this.#call('RuntimeService/ContainerStatus', blank(ID).with({ id }), CONTAINER_STATUS);
    return { exitCode: reply.get('status').get('exitCode'), logPath: reply.get('status').get('logPath') };
  }

  /** This and the next two give a URL at the runtime's streaming server, which is good for one request. */
  async exec(id: string, command: readonly string[], streams: Streams): Promise<string> {
    return (await this.#call('RuntimeService/Exec', blank(EXEC).with({ id, command, ...streams }), STREAM)).get('url');
  }

  async attach(id: string, streams: Streams): Promise<string> {
    return (await this.#call('RuntimeService/Attach', blank(ATTACH).with({ id, ...streams }), STREAM)).get('url');
  }

  async portForward(sandboxId: string, ports: readonly number[]): Promise<string> {
    const request = blank(PORT_FORWARD).with({ id: sandboxId, ports });
    return (await this.#call('RuntimeService/PortForward', request, STREAM)).get('url');
  }

  /** Resolves once it has ended. It is killed when the grace period is over. */
  async stopContainer(id: string, graceSeconds: number): Promise<void> {
    const request = blank(STOP).with({ id, graceSeconds });
    await this.#call('RuntimeService/StopContainer', request, {}, CHANGE_TIMEOUT_MS + graceSeconds * 1000);
  }

  async removeContainer(id: string): Promise<void> {
    await this.#call('RuntimeService/RemoveContainer', blank(ID).with({ id }), {}, CHANGE_TIMEOUT_MS);
  }

  async #call<S extends Schema>(
    method: string,
    { bytes }: { bytes: Buffer },
    reply: S,
    timeoutMs = CALL_TIMEOUT_MS,
  ): Promise<Document<S>> {
    const headers = {
      ':method': 'POST',
      ':path': `/runtime.v1.${method}`,
      'content-type': 'application/grpc',
      te: 'trailers',
    };
    const stream = this.#session.request(headers, { signal: AbortSignal.timeout(timeoutMs) });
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
