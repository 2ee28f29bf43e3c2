import { isDeepStrictEqual } from 'node:util';
import type { Log } from '../base/log.js';
import { saysGone } from '../site/witness/testimony.js';
import type { NodeRecord } from './node-record.js';

const MIN_WITNESSES = 2;

/** The nodes that are dead, and not only away. It reads only Nodes and no clock, so replicas agree. */
export class DeadNodes {
  readonly #names = new Set<string>();

  constructor(private readonly log: Log) {}

  has(name: string): boolean {
    return this.#names.has(name);
  }

  /** Returns the nodes that this change to one Node has made dead, or no longer so. */
  nodeChanged(nodes: ReadonlyMap<string, NodeRecord>, name: string, before: NodeRecord | undefined): string[] {
    const site = nodes.get(name)?.site;
    if (isDeepStrictEqual(site, before?.site)) return [];
    const inPool = (pool: string | undefined) => [...nodes].filter(([, node]) => pool && node.site?.pool === pool);
    const pools = [...new Set([site?.pool, before?.site?.pool])].map((pool) => new Map(inPool(pool)));
    const changed = pools.flatMap((pool) => [...pool.keys()].filter((one) => this.#judge(one, pool)));
    return !site && this.#names.delete(name) ? [name, ...changed] : changed;
  }

  #judge(name: string, pool: ReadonlyMap<string, NodeRecord>): boolean {
    const witnesses = witnessesAgainst(name, pool);
    if (this.has(name) === (witnesses !== undefined)) return false;
    if (witnesses) {
      this.#names.add(name);
      this.log.warn({ node: name, witnesses }, 'a node is gone from its LAN too, and is taken for dead');
    } else {
      this.#names.delete(name);
      this.log.info({ node: name }, 'a node is no longer taken for dead');
    }
    return true;
  }
}

/** Every Ready hub of the site must agree: one that says nothing may hear the node, or may have only just started. */
function witnessesAgainst(name: string, pool: ReadonlyMap<string, NodeRecord>): string[] | undefined {
  const readiness = pool.get(name)?.site?.readiness;
  // "False" comes from a kubelet that is alive.
  if (readiness?.status !== 'Unknown') return undefined;
  const witnesses = [...pool].filter(([, node]) => node.ready);
  const agree = witnesses.every(([, { site }]) => site && saysGone(site.testimony, site.readiness, name, readiness));
  return agree && witnesses.length >= MIN_WITNESSES ? witnesses.map(([witness]) => witness) : undefined;
}
