import type { Absent, Lookup } from '../../cache/lookup/lookup.js';
import type { LabelledNode } from '../../kube/document/selector-schema.js';
import { resourceName } from '../../kube/scope.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import type { CachedObject, Need } from '../need.js';
import { needsFollowing } from '../needs.js';
import { type Problem, REASONS } from './findings.js';

// Pods often share an object, such as kube-root-ca.crt. Larger or later ones are simply read again.
const MAX_REMEMBERED_BYTES = 4 * 1024 * 1024;

type Reading = Lookup<CachedObject> | Absent;

function describe({ rule, name, wanted, audience }: Need): string {
  if (rule.verb === 'discovery') return `the discovery of ${rule.resource.group}/${rule.resource.version}`;
  if (!name && !wanted) return `the ${rule.kind} list`;
  if (rule.verb !== 'token') return `${rule.kind} ${name ?? wanted?.text}`;
  return `its token for service account ${name}${audience && ` and audience ${audience}`}`;
}

/** Checks needs against the cache, by the table in needs.ts. One instance serves one verdict. */
export class NeedCheck {
  readonly #read = new Map<string, Reading>();
  #rememberedBytes = 0;

  /** @param thorough Read whole lists from the disk, and not only their index. */
  constructor(
    private readonly kubelet: KubeletReplay,
    private readonly thorough: boolean,
    private readonly node: LabelledNode | undefined,
  ) {}

  async problems(need: Need): Promise<Problem[]> {
    const { kubelet } = this;
    const { rule, pod } = need;
    const { ifMissing } = rule;
    if (!ifMissing) return [];
    const missing: Problem = [ifMissing, pod ? `${describe(need)} is not in the cache` : REASONS[ifMissing][1]];
    if (rule.verb === 'list' && !need.name && !need.wanted) {
      return (this.thorough ? await kubelet.list(need, () => {}) : kubelet.holds(need)) ? [] : [missing];
    }
    const reading = await this.#readOnce(need);
    // Even for an optional object, kubelet must be told that there is none.
    if ('miss' in reading) {
      if (!rule.mayBeGot || !('found' in (await kubelet.get(rule.resource, need)))) return [missing];
      return [['CheckFailed', `${describe(need)} is cached only for a kubelet that reads it without a watch`]];
    }
    if ('absent' in reading) {
      return need.optional ? [] : [pod ? ['NotInCluster', `${describe(need)} does not exist`] : missing];
    }
    const problems = rule.inspect?.(reading.found, need, this.node) ?? [];
    for (const next of needsFollowing(need, reading.found)) problems.push(...(await this.problems(next)));
    return problems;
  }

  async #readOnce(need: Need): Promise<Reading> {
    const { rule, namespace, name } = need;
    if (rule.verb === 'token' || !name) return this.kubelet.read(need);
    const key = `${rule.verb} ${resourceName(rule.resource)} ${namespace} ${name}`;
    const known = this.#read.get(key);
    if (known) return known;
    const reading = await this.kubelet.read(need);
    this.#rememberedBytes += key.length + ('found' in reading ? reading.found.item.length : 0);
    if (this.#rememberedBytes <= MAX_REMEMBERED_BYTES) this.#read.set(key, reading);
    return reading;
  }
}
