import { ok, strictEqual } from 'node:assert';
import { createHash } from 'node:crypto';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ACCEPT, type Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import type { Json } from '../../support/fake/objects.js';
import { type Appetite, beGreedy, createFood } from '../../support/greedy-pod.js';
import type { ClusterClient } from '../../support/real/cluster-client.js';
import { type Edge, reading, sourceOf, startEdge } from '../../support/real/edge.js';
import type { ScratchDisk } from '../../support/scratch-disk.js';
import { Informer } from './informer.js';
import { ACCOUNT, Kubelet } from './kubelet.js';
import { type Collection, Oracle } from './oracle.js';
import { isAnswer, listAll, REFUSALS, unlessAborted } from './reads.js';

const MAX_OBJECTS_PER_RESOURCE = 16;
const MAX_READS_AT_ONCE = 12;
const CONVERGE = { timeoutMs: 60_000, intervalMs: 100 };
// A silent link is noticed within the few steps that it lasts. Taking a busy machine for one breaks no promise here.
const TIMINGS = ['--probe-after=200ms', '--min-probe-timeout=700ms', '--max-probe-timeout=3s', '--read-timeout=3s'];
const SELECTORS = ['', 'tier=a', 'tier in (a,b)', 'tier!=a', '!tier'];

export interface ModelOptions {
  streaming?: boolean;
  /** For the hub's directory. The steps 'slow disk' and 'power cut' need one. */
  disk?: ScratchDisk;
  /** The size of the greedy pod's list. */
  megabytes?: number;
}

interface Greed {
  client: Client;
  food: { path: string; count: number };
}

const TOKEN = { name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } };
const APPETITE: Appetite = { lists: 2, gets: 1 };

/** Text that gzip cannot shrink to nothing. */
const noise = (seed: number, length: number) =>
  createHash('shake128', { outputLength: length / 2 })
    .update(`${seed}`)
    .digest('hex');

/**
 * Takes random steps on a real cluster and a hub. Every list that the hub serves, and every watcher's state, must be
 * what the API server held at the version stated.
 */
export class Model {
  readonly counts: Record<string, number> = {};
  readonly #failures: unknown[] = [];
  readonly #reads = new Set<Promise<void>>();
  readonly #alive: Record<string, string[]> = { configmaps: [], services: [], pods: [] };
  readonly #collections: Collection[] = [];
  readonly #informers: Informer[] = [];
  readonly #running: Promise<void>[];
  readonly #admin: Client;
  readonly #oracle: Oracle;
  readonly #kubelet: Kubelet;
  readonly #podUids = new Set<string>();
  #makingPod = false;
  #greed: { ends: number; stop: AbortController } | undefined;
  #diskSpeed = 0;
  #taken = 0;
  #outageEnds = Number.POSITIVE_INFINITY;
  #recent = '0';

  static async start(cluster: ClusterClient, options: ModelOptions = {}): Promise<Model> {
    const { disk, megabytes: count = 1 } = options;
    const namespaces = [await cluster.createNamespace('model'), await cluster.createNamespace('model')];
    const read = reading('', 'configmaps', 'services', 'pods');
    const rules = [{ ...read, verbs: [...read.verbs, 'patch'] }];
    const tokens = await Promise.all(namespaces.map((name) => cluster.serviceAccountToken(name, ACCOUNT, rules)));
    const food = { path: await createFood(cluster, count), count };
    const token = await cluster.serviceAccountToken(namespaces[0], 'greedy', [reading('', 'configmaps')]);
    // Small enough that the greedy pod's lists are soon evicted.
    const edge = await startEdge(cluster, { args: [...TIMINGS, '--cache-size=128Mi'], rootDir: disk?.path });
    const pods = tokens.map((token, at) => edge.client({ token, http1: at === 1 }));
    return new Model(edge, namespaces, pods, { client: edge.client({ token }), food }, options);
  }

  private constructor(
    readonly edge: Edge,
    private readonly namespaces: string[],
    private readonly pods: Client[],
    private readonly greed: Greed,
    private readonly options: ModelOptions,
  ) {
    const { streaming } = options;
    this.#admin = edge.direct(edge.client(edge.cluster.admin));
    this.#oracle = new Oracle(this.#admin);
    const [home] = namespaces;
    const path = (resource: string, selector: string, everywhere: boolean) => {
      const labels = encodeURIComponent([everywhere && `model=${home}`, selector].filter(Boolean).join());
      return `/api/v1${everywhere ? '' : `/namespaces/${home}`}/${resource}?labelSelector=${labels}`;
    };
    const inform = (client: Client, at: string, accept: string, style = {}) => {
      const informer = new Informer({ client, path: at, accept }, style, this.#oracle, this.#count);
      this.#informers.push(informer);
      this.#collections.push(informer.collection);
      return informer;
    };
    // Services come from shared feeds, and the rest is forwarded.
    const ownPods = inform(edge.node, `/api/v1/pods?fieldSelector=spec.nodeName%3D${edge.name}`, ACCEPT.protobuf);
    this.#kubelet = new Kubelet(ownPods, edge.node, () => (this.#makingPod ? undefined : new Set(this.#podUids)));
    inform(edge.node, path('services', '', true), ACCEPT.protobuf, { limit: 500 });
    inform(pods[0], path('services', 'tier in (a,b)', true), ACCEPT.json, { streaming });
    inform(pods[1], path('services', 'tier=a', false), ACCEPT.protobuf);
    inform(pods[0], path('configmaps', '', true), ACCEPT.protobuf, { limit: 3, streaming });
    inform(pods[1], path('configmaps', '', false), ACCEPT.json, { limit: 2 });
    inform(pods[1], path('configmaps', 'tier!=a', false), ACCEPT.json, { streaming });
    // A second watcher of one view, which runs ahead of the first or behind it.
    inform(pods[0], path('configmaps', '', true), ACCEPT.protobuf);
    for (const resource of ['configmaps', 'services'])
      for (const client of pods)
        for (const accept of [ACCEPT.json, ACCEPT.protobuf])
          for (const [at, selector] of SELECTORS.entries())
            this.#collections.push({ client, accept, path: path(resource, selector, at % 2 === 0) });
    this.#running = this.#informers.map((informer) => informer.run().catch(this.#fail));
  }

  async take(steps: Json[]): Promise<void> {
    for (const step of steps) {
      if (++this.#taken >= this.#outageEnds) await this.#mend();
      if (this.#taken >= (this.#greed?.ends ?? 0)) this.#endGreed();
      await this.#take(step);
      if (this.options.disk) this.#meanwhile(this.#kubelet.startPods());
      this.#count(step.act);
      await sleep(step.pauseMs);
      while (this.#reads.size >= MAX_READS_AT_ONCE) await Promise.race(this.#reads);
      this.#throwFailure();
    }
  }

  /** With the link mended, every watcher must reach the server's state. So must the disk, which is read after a kill. */
  async converge(): Promise<void> {
    const { edge } = this;
    this.#endGreed();
    await this.#mend();
    edge.link.slow();
    void edge.link.cutAfter(Number.POSITIVE_INFINITY);
    await Promise.all(this.#reads);
    await this.#settle();

    // Every informer misses some changes, and then resumes from a version that the hub has not seen.
    const missed = eventually(() => this.#informers.every(({ watch }) => !watch)).then(async () => {
      for (const resource of Object.keys(this.#alive))
        await this.#write({ act: 'delete', resource, pick: 0, padding: 0 });
      return this.#admin;
    });
    for (const informer of this.#informers) informer.relist(missed);
    await missed;
    await this.#settle();
    await edge.reboot();
    await this.#checkCache();
    this.#throwFailure();
    const errors = edge.hub.logs.filter(({ level }) => level === 'error');
    strictEqual(errors.length, 0, JSON.stringify(errors));
  }

  async close(): Promise<void> {
    this.#endGreed();
    for (const informer of this.#informers) informer.stopped = true;
    await this.edge.close();
    await Promise.all([...this.#running, ...this.#reads]);
    this.edge.anonymous.close();
    for (const path of [...Object.values(this.#alive).flat(), this.greed.food.path]) await this.#remove(path);
  }

  async #settle(): Promise<void> {
    const { edge } = this;
    await edge.online();
    for (const informer of this.#informers) {
      await eventually(async () => {
        if (this.#failures.length > 0) return;
        ok(informer.watch && sourceOf(informer.watch) !== 'offline', `${informer.collection.path} is not watched`);
        await this.#oracle.check('The last state', informer.collection, '', informer.items);
      }, CONVERGE);
    }
    this.#throwFailure();
    // A view with a gap is refilled in the background, so the hub may need the link for a little longer.
    await eventually(async () => {
      await edge.online();
      await sleep(500);
      await edge.offline();
      await this.#checkCache();
    }, CONVERGE);
  }

  async #checkCache(): Promise<void> {
    for (const { collection } of this.#informers) {
      const list = await listAll(collection);
      strictEqual(list?.source, 'offline', `${collection.path} is not served offline`);
      await this.#oracle.check('The cached list', collection, '', list.items);
    }
  }

  async #take(step: Json): Promise<unknown> {
    const { link, hub } = this.edge;
    const informer = this.#informers[step.pick % this.#informers.length];
    switch (step.act) {
      case 'list':
        return this.#meanwhile(this.#list(step));
      case 'get':
        return this.#meanwhile(this.#get(step));
      case 'rewatch':
        return informer.watch?.close();
      case 'relist':
        return informer.relist();
      case 'bypass':
        return informer.relist(sleep(step.awayMs, this.#admin));
      case 'outage':
        this.#outageEnds = this.#taken + step.steps;
        return link.set(step.mode);
      case 'cut':
        return void link.cutAfter(step.bytes).then(() => this.#count('cuts made'));
      case 'drop':
        return link.dropConnections();
      case 'delay':
        return link.slow({ rttMs: step.rttMs });
      case 'restart':
        ok(hub.running, `The hub has exited by itself:\n${hub.output.slice(-2000)}`);
        await (step.how === 'stop' ? hub.stop() : hub.kill());
        if (step.how === 'wipe')
          for (const name of await readdir(hub.rootDir))
            if (name !== 'pki') await rm(join(hub.rootDir, name), { recursive: true });
        this.#kubelet.forgetUnsaved(step.how === 'wipe');
        return this.#startHub();
      case 'greedy':
        return this.#beGreedy(step.steps);
      case 'slow disk':
        this.#diskSpeed = step.bytesPerSecond;
        return this.options.disk.slowFor(hub.pid, this.#diskSpeed);
      case 'power cut':
        return this.#cutPower(step.afterMs);
      default:
        return this.#write(step);
    }
  }

  async #startHub(): Promise<void> {
    const { hub } = this.edge;
    await hub.start();
    if (this.#diskSpeed) await this.options.disk.slowFor(hub.pid, this.#diskSpeed);
  }

  #beGreedy(steps: number): void {
    const { client, food } = this.greed;
    if (!this.#greed) {
      this.#greed = { ends: 0, stop: new AbortController() };
      void beGreedy(client, food, APPETITE, this.#greed.stop.signal).then(({ replies }) => {
        this.counts['greedy replies'] = (this.counts['greedy replies'] ?? 0) + replies;
      });
    }
    this.#greed.ends = Math.max(this.#greed.ends, this.#taken + steps);
  }

  #endGreed(): void {
    this.#greed?.stop.abort();
    this.#greed = undefined;
  }

  /** A new pod is on its way to kubelet, or has just arrived, when the power goes. The node then boots with no link. */
  async #cutPower(afterMs: number): Promise<void> {
    const { hub, link } = this.edge;
    const kubelet = this.#kubelet;
    const { informer } = kubelet;
    await eventually(() => informer.watch?.state === 'open' && sourceOf(informer.watch) === 'server', CONVERGE);
    await kubelet.startPods();
    const [pick, padding] = [2 * this.#taken, 2000];
    if (this.#alive.pods.length >= MAX_OBJECTS_PER_RESOURCE)
      await this.#write({ act: 'delete', resource: 'pods', pick, padding });
    await this.#write({ act: 'create', resource: 'pods', pick, padding });
    await sleep(afterMs);
    this.#meanwhile(kubelet.startPods());
    await this.options.disk.cutPowerUnder(hub.pid, () => hub.kill());
    await link.set('refuse');
    kubelet.forgetUnsaved();
    await this.#startHub();
    const { list, tokens } = await kubelet.bootOffline();
    await this.#oracle.check('After a power cut, the pod list', kubelet.informer.collection, list.version, list.items);
    this.counts['pods booted'] = (this.counts['pods booted'] ?? 0) + list.items.length;
    this.counts['tokens booted'] = (this.counts['tokens booted'] ?? 0) + tokens;
    await this.#mend();
    await this.edge.online();
  }

  async #write({ act, resource, pick, tier, padding, throughHub }: Json): Promise<void> {
    const { cluster, name: nodeName } = this.edge;
    const alive = this.#alive[resource];
    const metadata = {
      labels: { model: this.namespaces[0], tier: tier ?? undefined },
      annotations: { step: `${this.#taken}`, padding: noise(this.#taken, padding) },
    };
    if (alive.length === 0 || (act === 'create' && alive.length < MAX_OBJECTS_PER_RESOURCE)) {
      const collection = `/api/v1/namespaces/${this.namespaces[pick % 3 === 0 ? 1 : 0]}/${resource}`;
      // Half of the names are used again and again, and half never.
      const name = pick % 2 ? `again-${pick % 8}` : `once-${this.#taken}`;
      if (alive.includes(`${collection}/${name}`)) return;
      const spec = {
        services: { clusterIP: 'None' },
        pods: { nodeName, serviceAccountName: ACCOUNT, volumes: [TOKEN], containers: [{ name: 'c', image: 'none' }] },
      };
      this.#makingPod = resource === 'pods';
      const made = await cluster.request('POST', collection, { metadata: { name, ...metadata }, spec: spec[resource] });
      this.#recent = made.metadata.resourceVersion;
      if (this.#makingPod) this.#podUids.add(made.metadata.uid);
      this.#makingPod = false;
      alive.push(`${collection}/${name}`);
    } else if (act === 'delete') await this.#remove(alive.splice(pick % alive.length, 1)[0]);
    else {
      const [path, patch] = [alive[pick % alive.length], { metadata: { ...metadata, labels: { tier } } }];
      if (throughHub) this.#meanwhile(this.pods[pick % 2].patch(path, patch).then(() => {}, unlessAborted));
      else this.#recent = (await cluster.request('PATCH', path, patch)).metadata.resourceVersion;
    }
  }

  async #remove(path: string): Promise<void> {
    await this.edge.cluster.request('DELETE', `${path}?gracePeriodSeconds=0`);
  }

  async #list({ pick, limit, from, gzip }: Json): Promise<void> {
    // A third of the lists are of what is being watched, where a list and a watch race for one view.
    const collection =
      this.#collections[Math.floor(pick / 3) % (pick % 3 ? this.#collections : this.#informers).length];
    const version = { latest: '', any: '0', recent: this.#recent }[from];
    const checkPods = this.#kubelet.expectation();
    const list = await listAll(collection, { limit, version, gzip });
    this.#count(`${list?.source ?? 'failed'} lists`);
    if (!list) return;
    if (list.pages > 1) this.#count('paged lists');
    await this.#oracle.check(`The ${list.source} list`, collection, list.version, list.items);
    if (collection === this.#kubelet.informer.collection && list.source === 'offline') checkPods(list);
  }

  async #get({ pick, resource }: Json): Promise<void> {
    const path = this.#alive[resource][pick % this.#alive[resource].length];
    if (!path) return;
    const accept = pick % 3 ? ACCEPT.protobuf : ACCEPT.json;
    const reply = await this.pods[pick % 2].get(path, { accept }).catch(unlessAborted);
    if (!isAnswer(reply, path, [...REFUSALS, 404])) return;
    await this.#oracle.checkObject(`The ${sourceOf(reply)} get`, path, reply.object);
    this.#count(`${sourceOf(reply)} gets`);
  }

  async #mend(): Promise<void> {
    this.#outageEnds = Number.POSITIVE_INFINITY;
    await this.edge.link.up({ resume: this.#taken % 2 === 0 });
  }

  #meanwhile(read: Promise<void>): void {
    const settled = read.catch(this.#fail).finally(() => this.#reads.delete(settled));
    this.#reads.add(settled);
  }

  #throwFailure(): void {
    const [cause] = this.#failures;
    if (cause) throw new Error(`By step ${this.#taken}: ${(cause as Error).message}`, { cause });
  }

  readonly #fail = (error: unknown): void => void this.#failures.push(error);

  readonly #count = (what: string): void => {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
  };
}
