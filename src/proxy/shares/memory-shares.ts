import type { Shares } from '../../base/budget.js';
import { MIB } from '../../base/sizes.js';

/** What each thing that a caller has open takes of the hub's memory, in bytes. docs/limits.md says how it was measured. */
export const COSTS = {
  connection: 56 * 1024,
  /** Also a watch, for as long as it is quiet. */
  request: 30 * 1024,
  /** What the API server may send before the hub has read any of it. */
  reply: 256 * 1024,
  /** A long body on its way through: the buffers of gzip, the decoder, the disk and the client. */
  stream: MIB,
  /** A stream that is held up, with its buffers full. */
  parked: 384 * 1024,
  upgrade: 256 * 1024,
};

export type MemoryShares = Record<'connections' | 'open' | 'replies' | 'index', Shares>;

/** Divides `--pod-memory`. One caller and the strangers together never have all of a part, so one pod cannot shut out the rest. */
export function memoryShares(podMemory: number): MemoryShares {
  const part = (all: number, one: number, node: number): Shares => ({
    node,
    allCallers: podMemory * all,
    oneCaller: podMemory * all * one,
    strangers: podMemory / 16,
  });
  return {
    connections: part(3 / 16, 2 / 3, 512 * MIB),
    open: part(6 / 16, 2 / 3, 1024 * MIB),
    replies: part(4 / 16, 1 / 2, Number.POSITIVE_INFINITY),
    index: part(3 / 16, 5 / 6, 128 * MIB),
  };
}
