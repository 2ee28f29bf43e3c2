import { createHash } from 'node:crypto';
import type { Encoding } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { isBefore } from '../kube/server-version.js';
import { ALL_FILTERS } from './all-filters.js';
import { EditedVersions } from './edited-versions.js';
import type { FedInput, Filter, FilterChain, FilterInputs, FilterTarget, Impairment, Plan, Rule } from './filter.js';

export type MissReason = 'api-version' | 'server-version' | 'representation' | 'error';

export interface FilterOptions {
  readonly enabled: boolean;
  readonly disabled: readonly string[];
  /** By filter name: clients besides its own. */
  readonly extraClients: ReadonlyMap<string, readonly string[]>;
  /** A filter had work to do and could not do it. No error is passed on, since one may quote a Secret. */
  onMiss(filter: string, why: MissReason): void;
}

export interface FilterReport {
  readonly name: string;
  readonly state: 'active' | 'off' | 'degraded';
  readonly reason?: string;
  readonly misses: number;
}

interface Match {
  readonly filter: Filter;
  readonly rule: Rule;
}

interface Step extends Match {
  readonly plan: Plan;
  readonly needles: Record<Encoding, readonly Buffer[]> | undefined;
}

/** For one set of inputs. Past the limit they are all forgotten, and made again on demand. */
const MAX_REMEMBERED_CHAINS = 256;
const FINGERPRINT_LENGTH = 16;

export const IDLE: FilterChain = { fingerprint: '', idle: true, apply: (_encoding, item) => item, skip() {} };

/** The filters as configured: picks those for a request, runs them and counts their misses. */
export class FilterSet {
  readonly versions = new EditedVersions();
  readonly #options: FilterOptions;
  readonly #enabled: readonly Filter[];
  readonly #rules: readonly (Match & { readonly clients: ReadonlySet<string> })[];
  readonly #misses = new Map<string, number>();
  readonly #chains = new WeakMap<FilterInputs, Map<string, FilterChain>>();

  /** Throws on an unknown filter name. */
  constructor(options: FilterOptions) {
    const known = ALL_FILTERS.map((filter) => filter.name);
    const unknown = [...options.disabled, ...options.extraClients.keys()].find((name) => !known.includes(name));
    if (unknown !== undefined) {
      throw new Error(`there is no filter named ${JSON.stringify(unknown)}; use one of ${known.sort().join(', ')}`);
    }
    this.#options = options;
    this.#enabled = ALL_FILTERS.filter((filter) => options.enabled && !options.disabled.includes(filter.name));
    this.#rules = this.#enabled.flatMap((filter) => {
      const extra = (options.extraClients.get(filter.name) ?? []).map((client) => client.trim().toLowerCase());
      const clients = new Set([...filter.clients, ...extra]);
      return filter.rules.map((rule) => ({ filter, rule, clients }));
    });
  }

  /** Could a filter apply to this request, or miss it, under any inputs? */
  concerns(target: FilterTarget): boolean {
    return this.#matches(target).length > 0;
  }

  /** Counts a miss for each filter that is not for the request's API version or for the server's version. */
  chain(target: FilterTarget, inputs: FilterInputs): FilterChain {
    const matches = this.#matches(target).filter((match) => this.#fits(match, target, inputs));
    if (matches.length === 0) return IDLE;

    const chains = this.#chains.get(inputs) ?? new Map<string, FilterChain>();
    this.#chains.set(inputs, chains);
    const key = JSON.stringify([matches.map(({ filter }) => filter.name), { ...target, client: '' }]);
    let chain = chains.get(key);
    if (!chain) {
      if (chains.size >= MAX_REMEMBERED_CHAINS) chains.clear();
      chain = this.#build(matches, target, inputs);
      chains.set(key, chain);
    }
    return chain;
  }

  needs(input: FedInput): boolean {
    return this.#enabled.some((filter) => filter.needs?.includes(input));
  }

  report(inputs: FilterInputs): FilterReport[] {
    return ALL_FILTERS.map((filter) => ({
      name: filter.name,
      ...(this.#impairment(filter, inputs) ?? { state: 'active' }),
      misses: this.#misses.get(filter.name) ?? 0,
    }));
  }

  #impairment(filter: Filter, inputs: FilterInputs): Impairment | undefined {
    if (!this.#options.enabled) return { state: 'off', reason: '--enable-resource-filter is false' };
    if (!this.#enabled.includes(filter)) return { state: 'off', reason: 'named in --disabled-resource-filters' };
    const own = filter.impairment?.(inputs);
    if (own?.state === 'off' || isForServer(filter, inputs)) return own;
    const server = `${inputs.serverVersion?.major}.${inputs.serverVersion?.minor}`;
    return { state: 'degraded', reason: `it is not for Kubernetes ${server}, so objects pass unchanged` };
  }

  #matches({ client, group, resource, namespace, name, asProxy }: FilterTarget): Match[] {
    return this.#rules.filter(
      ({ filter, rule, clients }) =>
        rule.resource === resource &&
        rule.group === group &&
        (clients.has(client) || clients.has('*') || (asProxy && filter.proxyClients?.includes(client))) &&
        (!namespace || (rule.namespace ?? namespace) === namespace) &&
        (!name || (rule.name ?? name) === name),
    );
  }

  #fits({ filter, rule }: Match, target: FilterTarget, inputs: FilterInputs): boolean {
    if (filter.impairment?.(inputs)?.state === 'off') return false;
    if (!rule.versions.includes(target.version)) this.#miss(filter, 'api-version');
    else if (!isForServer(filter, inputs)) this.#miss(filter, 'server-version');
    else return true;
    return false;
  }

  #build(matches: readonly Match[], target: FilterTarget, inputs: FilterInputs): FilterChain {
    const steps = matches.flatMap(({ filter, rule }): Step[] => {
      const plan = rule.plan(inputs, target);
      return plan ? [{ filter, rule, plan, needles: needlesOf(rule.name ? [rule.name] : plan.onlyWith) }] : [];
    });
    if (steps.length === 0) return IDLE;
    const settings = JSON.stringify(steps.map(({ filter, plan }) => [filter.name, plan.settings]));
    return {
      fingerprint: createHash('sha256').update(settings).digest('hex').slice(0, FINGERPRINT_LENGTH),
      idle: false,
      apply: (encoding, item) => this.#apply(steps, encoding, item),
      added: (encoding) =>
        steps.flatMap(({ plan }, at) =>
          (plan.add?.(encoding) ?? []).flatMap(({ type, item }) => {
            const shown = this.#apply(steps.slice(at + 1), encoding, item);
            return shown ? { type, item: shown } : [];
          }),
        ),
      skip: (why) => {
        for (const { filter } of steps) this.#miss(filter, why);
      },
    };
  }

  #apply(steps: readonly Step[], encoding: Encoding, item: Buffer): Buffer | undefined {
    let result: Buffer | undefined = item;
    let corrected = false;
    for (const { filter, rule, plan, needles } of steps) {
      if (needles && !includesAny(result, needles[encoding])) continue;
      try {
        const edited: Buffer | undefined = covers(rule, encoding, result) ? plan.edit(encoding, result) : result;
        corrected ||= filter.corrects === true && edited !== result;
        // A later filter's edit of a corrected object is other content again.
        result = corrected && edited && edited !== result ? this.versions.stamp(encoding, edited) : edited;
      } catch {
        this.#miss(filter, 'error');
      }
      if (!result) break;
    }
    return result;
  }

  #miss({ name }: Filter, why: MissReason): void {
    this.#misses.set(name, (this.#misses.get(name) ?? 0) + 1);
    this.#options.onMiss(name, why);
  }
}

/** An unknown version counts as fitting: kubelet must see the same pods before and after the hub has learnt it. */
function isForServer({ servers }: Filter, { serverVersion }: FilterInputs): boolean {
  return !serverVersion || (!isBefore(serverVersion, servers.from) && isBefore(serverVersion, servers.before));
}

/** Each string as a whole value or key. They are short, and Go escapes none of their characters. */
function needlesOf(texts: readonly string[] | undefined): Step['needles'] {
  return (
    texts && {
      json: texts.map((text) => Buffer.from(JSON.stringify(text))),
      protobuf: texts.map((text) => Buffer.from(`${String.fromCharCode(text.length)}${text}`)),
    }
  );
}

const includesAny = (item: Buffer, needles: readonly Buffer[]): boolean => needles.some((one) => item.includes(one));

function covers(rule: Rule, encoding: Encoding, item: Buffer): boolean {
  if (rule.namespace === undefined && rule.name === undefined) return true;
  const { namespace, name } = codecs[encoding].meta(item);
  return (rule.namespace ?? namespace) === namespace && (rule.name ?? name) === name;
}
