import type { Logger } from 'pino';
import { Backoff } from '../base/backoff.js';
import type { Availability } from '../cache/availability.js';
import type { NodeIdentity } from '../cache/owner.js';
import { Document } from '../kube/document/document.js';
import { NODE } from '../kube/document/node-schema.js';
import type { KubeletReplay } from '../node/kubelet-replay.js';
import { OWN_NODE } from '../node/needs.js';
import { type Verdict, withoutNames } from '../node/verdict/findings.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';
import { BOOT_CONDITION, type HubFacts, withFacts } from './hub-facts.js';

const STATUSES = { yes: 'True', no: 'False', unknown: 'Unknown' } as const;
const PATCH_TIMEOUT_MS = 30_000;
const LONGEST_RETRY_MS = 30 * 60_000;

export interface NodeConditionOptions {
  readonly node: NodeIdentity;
  readonly availability: Availability;
  readonly upstream: Upstream;
  readonly log: Logger;
  readonly intervalMs: number;
  verdict(): Promise<Verdict>;
  facts(): HubFacts;
  replayAs(identity: string): KubeletReplay;
}

interface Condition {
  readonly status: string;
  readonly reason: string;
  readonly message: string;
}

const textOf = (condition: Condition | undefined): string =>
  JSON.stringify([condition?.status, condition?.reason, condition?.message]);

/** Many can read a Node who may not read its pods, so this names none. It then changes seldom, too. */
function conditionFor(verdict: Verdict, facts: HubFacts): Condition {
  const { answer, findings } = withoutNames(verdict);
  const said = findings.map((one) => (one.level === 'warning' ? `warning: ${one.message}` : one.message));
  const parts =
    answer === 'yes'
      ? ['the cache holds all that this node needs to boot offline', ...said]
      : [...said, 'run "holdfast status" on the node'];
  const reason = answer === 'yes' ? 'CacheComplete' : (findings[0]?.reason ?? '');
  return { status: STATUSES[answer], reason, message: withFacts(parts.join('; '), facts) };
}

function conditionIn(node: Document<typeof NODE>): Condition | undefined {
  const found = node
    .get('status')
    .get('conditions')
    .find((one) => one.get('type') === BOOT_CONDITION);
  return found && { status: found.get('status'), reason: found.get('reason'), message: found.get('message') };
}

/** Keeps the verdict in the Node's status. A node on which nothing changes sends nothing. */
export class NodeCondition {
  readonly #backoff: Backoff;
  #previous = '';
  /** What the server was last known to hold, and the version of the cached Node at that time. */
  #settled = { wanted: '', cached: '' };
  #retryAtMs = 0;
  #failure = '';

  constructor(private readonly options: NodeConditionOptions) {
    const { intervalMs } = options;
    this.#backoff = new Backoff(intervalMs, Math.max(intervalMs, LONGEST_RETRY_MS));
  }

  start(): void {
    const timer = setTimeout(async () => {
      await this.#review().catch((error: Error) => this.#failed(error.message));
      timer.refresh();
    }, this.options.intervalMs).unref();
  }

  async #review(): Promise<void> {
    const { node, availability, upstream, verdict, facts, replayAs } = this.options;
    const { identity, name } = node;
    if (!identity || !name || !upstream.online || !upstream.confirmed || performance.now() < this.#retryAtMs) return;
    const condition = conditionFor(await verdict(), facts());
    const wanted = textOf(condition);
    // Every new pod lacks its token for a moment, so an answer must be given twice running.
    const steady = wanted === this.#previous;
    this.#previous = wanted;
    if (!steady) return;

    // kubelet's copy shows for free when the Node was made anew, or someone else changed the condition.
    const lookup = availability.problem ? undefined : await replayAs(identity).get(OWN_NODE.resource, { name });
    const copy = lookup && 'found' in lookup ? new Document(NODE, lookup.found.encoding, lookup.found.item) : undefined;
    const agrees = copy !== undefined && textOf(conditionIn(copy)) === wanted;
    const cached =
      copy?.get('metadata').get('resourceVersion') ?? (lookup && 'absent' in lookup ? 'absent' : 'uncached');
    const inStep = wanted === this.#settled.wanted && (agrees || cached === this.#settled.cached);
    if (!inStep) await this.#publish(`/api/v1/nodes/${name}`, condition);
    this.#settled = { wanted, cached };
    this.#failure = '';
    this.#backoff.reset();
  }

  async #publish(url: string, condition: Condition): Promise<void> {
    const { upstream, log } = this.options;
    const node = await upstream.call<object>(AS_NODE, url);
    if (!node.body) throw new Error(`the API server answered ${node.status} for this Node`);
    const current = conditionIn(new Document(NODE, 'json', Buffer.from(JSON.stringify(node.body))));
    if (textOf(current) === textOf(condition)) return;
    const now = new Date().toISOString().replace(/\.\d+/, '');
    const times = { lastHeartbeatTime: now, ...(current?.status !== condition.status && { lastTransitionTime: now }) };
    const reply = await upstream.open(AS_NODE, {
      method: 'PATCH',
      url: `${url}/status`,
      headers: {
        'content-type': 'application/strategic-merge-patch+json',
        accept: 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json',
      },
      body: Buffer.from(JSON.stringify({ status: { conditions: [{ type: BOOT_CONDITION, ...condition, ...times }] } })),
      signal: AbortSignal.timeout(PATCH_TIMEOUT_MS),
    });
    for await (const _ of reply.body);
    if (reply.status >= 300) throw new Error(`the API server answered ${reply.status} to the status patch`);
    log.info({ status: condition.status, reason: condition.reason }, `set the Node condition ${BOOT_CONDITION}`);
  }

  #failed(cause: string): void {
    // The patch may have been applied, so what the server holds is no longer known.
    this.#settled = { wanted: '', cached: '' };
    if (!this.options.upstream.online) return;
    this.#retryAtMs = performance.now() + this.#backoff.nextMs();
    if (cause !== this.#failure) this.options.log.warn({ cause }, `could not set the Node condition ${BOOT_CONDITION}`);
    this.#failure = cause;
  }
}
