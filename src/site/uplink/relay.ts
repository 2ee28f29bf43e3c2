import type { ServerHttp2Stream } from 'node:http2';
import { addAbortSignal, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { addressOf, addressText } from '../../base/address.js';
import type { Log } from '../../base/log.js';
import { MIB } from '../../base/sizes.js';
import type { Detour } from '../../upstream/dial/dial.js';
import { LinkError } from '../../upstream/exchange.js';
import type { Server } from '../../upstream/server.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { SiteStreams } from '../lan/streams.js';
import type { Neighbour } from '../neighbour.js';
import type { Site } from '../site.js';
import { agreement, refuse } from './answer.js';
import { Pace } from './pace.js';
import { Rests } from './rests.js';

export const RELAY_PATH = '/relay';
export const SERVER_HEADER = 'holdfast-server';
export const MAX_JOINED = { forOne: 64, forAll: 256 };
const BYTES_PER_SECOND = 4 * MIB;
const FIRST_REST_MS = 60_000;

export interface RelayOptions {
  readonly site: Site;
  readonly streams: SiteStreams;
  readonly upstream: Upstream;
  readonly log: Log;
}

/** Lends this node's link to its neighbours, and offers theirs to `Upstream`. */
export class Relay {
  readonly #joined = new Map<ServerHttp2Stream, { readonly name: string; readonly server: Server }>();
  readonly #detours = new WeakMap<Neighbour, Detour>();
  readonly #rests = new Rests(FIRST_REST_MS);
  readonly #pace = new Pace(BYTES_PER_SECOND);

  constructor(private readonly options: RelayOptions) {
    const { site, streams, upstream } = options;
    streams.handle(RELAY_PATH, ({ name }, stream, headers) => this.#join(name, stream, `${headers[SERVER_HEADER]}`));
    upstream.detours = () =>
      [...site.neighbours.values()]
        .filter(({ name, state, statement }) => state === 'up' && statement?.relays && !this.#rests.has(name))
        .map((neighbour) => this.#detourBy(neighbour));
    site.on('tick', () => {
      site.say({ relays: upstream.onOwnLink });
      for (const [stream, { server }] of this.#joined) if (!server.onOwnLink) stream.destroy();
    });
  }

  #detourBy(neighbour: Neighbour): Detour {
    const { streams, log } = this.options;
    const { name } = neighbour;
    const detour: Detour = this.#detours.get(neighbour) ?? {
      name,
      async open(target, signal) {
        const stream = await streams.open(name, RELAY_PATH, { [SERVER_HEADER]: addressText(target) });
        await agreement(addAbortSignal(signal, stream));
        return stream;
      },
      stalled: () => this.#rests.add(name) && log.warn({ neighbour: name }, "a neighbour's link has stalled"),
    };
    this.#detours.set(neighbour, detour);
    return detour;
  }

  /** @param wanted Only chooses among this hub's own servers. Nodes may know one server by different addresses. */
  async #join(name: string, stream: ServerHttp2Stream, wanted: string): Promise<void> {
    const { servers } = this.options.upstream;
    const named = servers.filter(({ url }) => addressText(addressOf(url, 443)) === wanted);
    const server = (named.length > 0 ? named : servers).find(({ onOwnLink }) => onOwnLink);
    if (!server) return refuse(stream, 503);
    const ofThisOne = [...this.#joined.values()].filter((other) => other.name === name);
    if (ofThisOne.length >= MAX_JOINED.forOne || this.#joined.size >= MAX_JOINED.forAll) return refuse(stream, 429);

    const dial = server.dialForNeighbour();
    this.#joined.set(stream, { name, server });
    stream.once('close', () => {
      this.#joined.delete(stream);
      dial.close(new LinkError('the neighbour has left', false));
    });
    const socket = await dial.ready.catch(() => refuse(stream, 502));
    if (!socket) return;
    stream.respond({ ':status': 200 });
    // Not a pipeline, which would throw away the server's last bytes if the neighbour wrote after the server had closed.
    Readable.from(this.#pace.stage(stream), { objectMode: false })
      .on('error', () => stream.destroy())
      .pipe(socket);
    await pipeline(socket, this.#pace.stage, stream);
  }
}
