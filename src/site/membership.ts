import { EventEmitter } from 'node:events';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import type { NodeIdentity } from '../cache/owner.js';
import { POOL_LABEL } from '../filters/filter.js';
import { reasonOf } from '../pki/files.js';
import { type KeyPair, keyIdOf } from '../pki/pem.js';
import { type FeedValues, followValues } from '../sync/feeds/feed-values.js';
import type { Feeds } from '../sync/feeds/feeds.js';
import { type FilterInputSource, nodesOfPool } from '../sync/filter-input-source.js';
import type { Upstream } from '../upstream/upstream.js';
import { KEY_ANNOTATION, type Member, readMember } from './member.js';
import { annotateOwnNode, loadSiteKey } from './site-key.js';
import { MAX_NEIGHBOURS } from './statement.js';

// Whole objects, because a Node's addresses and pod CIDRs are not in its metadata.
const FORM = { encoding: 'protobuf', form: 'full' } as const;

export interface MembershipOptions {
  readonly node: NodeIdentity;
  readonly feeds: Feeds;
  readonly filterInputs: FilterInputSource;
  readonly upstream: Upstream;
  readonly keyFile: string;
  readonly log: Log;
}

/** Who belongs to the site, by the cached Nodes of the pool. It keeps this hub's key on its own Node. */
export class Membership extends EventEmitter<{ change: [] }> {
  key: { readonly name: string; readonly id: string; readonly pair: KeyPair } | undefined;
  #followed = '';
  #nodes: FeedValues<Member> | undefined;
  readonly #backoff = new Backoff(1000, 5 * 60_000);
  #busy = false;
  #failure: string | undefined;

  constructor(private readonly options: MembershipOptions) {
    super();
    options.filterInputs.on('change', this.#follow);
    options.upstream.on('reconnect', this.#follow).on('reconnect', this.#review);
    this.#follow();
  }

  get pool(): string | undefined {
    return this.options.filterInputs.current.pool;
  }

  /** This node, as the cluster has it. */
  get self(): Member | undefined {
    // A key is "/NAME", since nodes have no namespace.
    return this.#nodes?.values?.get(`/${this.options.node.name}`);
  }

  /** With this node. None while there is a `problem`: a hub that its neighbours would refuse acts as a lone one. */
  get members(): Member[] {
    return this.problem ? [] : this.#withKeys;
  }

  get problem(): string | undefined {
    const { pool, self } = this;
    if (!this.options.node.name) return "this node's name is not known: set --node-name";
    if (!pool) return `this node is in no pool: label it ${POOL_LABEL}`;
    if (!this.#nodes?.values) {
      const cure = this.#nodes?.declined ? ': apply deploy/rbac.yaml to let this node list them' : ' yet';
      return `the nodes of pool "${pool}" are not known${cure}`;
    }
    if (!self) return `its neighbours cannot see that this node is in the pool: label it ${POOL_LABEL}=${pool}`;
    if (!this.key || self.keyId !== this.key.id) return this.#failure ?? "this hub's key is not on its Node yet";
    if (this.#withKeys.length <= MAX_NEIGHBOURS + 1) return undefined;
    return `pool "${pool}" has more than ${MAX_NEIGHBOURS + 1} hubs: split it`;
  }

  get #withKeys(): Member[] {
    return [...(this.#nodes?.values?.values() ?? [])].filter(({ keyId }) => keyId);
  }

  readonly #follow = (): void => {
    const { node, feeds } = this.options;
    const wanted = JSON.stringify([node.identity, node.name, this.pool]);
    if (wanted === this.#followed) return;
    this.#followed = wanted;
    this.#nodes?.discard();
    const scope = this.pool && nodesOfPool(this.pool);
    const pick = (item: Buffer): Member => readMember(FORM.encoding, item);
    this.#nodes = scope ? followValues(feeds, { scope, representation: FORM }, pick, this.#review) : undefined;
    queueMicrotask(this.#review);
  };

  readonly #review = (): void => {
    this.emit('change');
    const { node, upstream, keyFile } = this.options;
    const { key, self } = this;
    const { name } = node;
    if (!name || this.#busy) return;
    if (key?.name !== name) {
      void this.#attempt(`cannot keep a key in ${keyFile}`, async () => {
        const pair = await loadSiteKey(keyFile, name);
        this.key = { name, pair, id: keyIdOf(pair.leaf) };
        this.#backoff.reset();
      });
    } else if (self && self.keyId !== key.id && upstream.confirmed) {
      void this.#attempt("cannot put this hub's key on its Node", () =>
        annotateOwnNode(upstream, name, { [KEY_ANNOTATION]: key.id }),
      );
    }
  };

  /** Even success is followed by a pause, or two machines of one name would overwrite each other's key without end. */
  async #attempt(failure: string, step: () => Promise<void>): Promise<void> {
    this.#busy = true;
    const before = this.key;
    try {
      await step();
      this.#failure = undefined;
    } catch (error) {
      const why = `${failure} (${reasonOf(error)})`;
      if (why !== this.#failure) this.options.log.warn({ cause: why }, 'cannot join the site');
      this.#failure = why;
    }
    const resume = (): void => {
      this.#busy = false;
      this.#review();
    };
    if (this.key === before) setTimeout(resume, this.#backoff.nextMs()).unref();
    else resume();
  }
}
