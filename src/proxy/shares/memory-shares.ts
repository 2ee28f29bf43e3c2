import type { Shares } from '../../base/budget.js';
import { MIB } from '../../base/sizes.js';

/** What each thing that a caller has open takes of the hub's memory, in bytes. docs/limits.md says how it was measured. */
export const COSTS = {
  connection: 48 * 1024,
  /** Also a watch, for as long as it is quiet. */
  request: 34 * 1024,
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
  // In 64ths, which are MiB at the default.
  const part = (all: number, one: number, node: number): Shares => ({
    node,
    allCallers: (podMemory * all) / 64,
    oneCaller: (podMemory * one) / 64,
    strangers: (podMemory * 4) / 64,
  });
  return {
    connections: part(10, 7, 512 * MIB),
    open: part(28, 20, 1024 * MIB),
    replies: part(16, 8, Number.POSITIVE_INFINITY),
    index: part(10, 8, 128 * MIB),
  };
}
