import { once } from 'node:events';
import { access, chmod, mkdir, rm } from 'node:fs/promises';
import { createServer, type Server } from 'node:http';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';

// The kernel's limit. Node would cut a longer path short, and so listen somewhere else.
const MAX_PATH_BYTES = 107;
const RECHECK_MS = 5000;

/** Undefined if the root directory is too deep to have one. */
export function controlSocketPath(rootDir: string): string | undefined {
  const path = join(rootDir, 'run', 'hub.sock');
  return Buffer.byteLength(path) <= MAX_PATH_BYTES ? path : undefined;
}

/** Throws `InputError` for a question that it refuses. */
export type Answerer = (command: string, query: URLSearchParams) => Promise<unknown>;

/** Where the command line reaches a running hub. Only the hub's own user, and root, can enter its directory. */
export class ControlSocket {
  #server: Server | undefined;
  #failure = '';

  constructor(
    private readonly rootDir: string,
    private readonly answer: Answerer,
    private readonly log: Logger,
  ) {}

  /** Never rejects. It goes on trying, since a disk may be full at start, and the socket may be deleted. */
  async keepListening(): Promise<void> {
    const path = controlSocketPath(this.rootDir);
    if (!path) return this.#failed('the path of --root-dir is too long for a unix socket');
    const listening =
      this.#server?.listening &&
      (await access(path).then(
        () => true,
        () => false,
      ));
    if (!listening) await this.#listen(path).catch((error: Error) => this.#failed(error.message));
    setTimeout(() => this.keepListening(), RECHECK_MS).unref();
  }

  async #listen(path: string): Promise<void> {
    this.#server?.close();
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await chmod(dirname(path), 0o700);
    await rm(path, { force: true });
    this.#server = createServer(async (request, response) => {
      const [command = '', query] = (request.url ?? '').slice(1).split('?');
      const [status, body] = await this.answer(command, new URLSearchParams(query)).then(
        (result) => [200, result] as const,
        (error: Error) => [error instanceof InputError ? 400 : 500, { error: error.message }] as const,
      );
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    });
    this.#server.on('error', (error) => this.#failed(error.message));
    await once(this.#server.listen(path), 'listening');
    this.#failure = '';
  }

  #failed(cause: string): void {
    if (cause !== this.#failure) this.log.warn({ cause }, '"holdfast cache" cannot reach this hub while it runs');
    this.#failure = cause;
  }
}
