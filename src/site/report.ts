import type { Neighbour } from './neighbour.js';

/** What `holdfast status` and the metrics show of the site. */
export interface SiteReport {
  readonly pool: string | undefined;
  /** Why this hub acts as a lone one. */
  readonly problem: string | undefined;
  readonly neighbours: readonly NeighbourReport[];
  readonly refusedConnections: number;
  readonly bytes: { readonly sent: number; readonly received: number };
}

export type NeighbourReport = ReturnType<typeof reportOf>;

export function reportOf({ name, state, quietSeconds, address, statement, reason, cutOffs }: Neighbour) {
  const said = state === 'up' ? statement : undefined;
  const readyPods = Object.values(said?.pods ?? {}).filter(({ ready }) => ready).length;
  return { name, state, quietSeconds, address, online: said?.online, readyPods, reason, cutOffs };
}
