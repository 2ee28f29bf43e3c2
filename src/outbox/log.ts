import { shortId } from '../base/short-id.js';
import { kindOf } from './kinds.js';
import type { Change, Room, Target, Write } from './write.js';

// These limits are for one identity's writes to one object and subresource.
const MAX_WRITES = 256;
// Only the API server can tell whether a value is valid, so some earlier writes to the same fields are kept.
const MAX_WITH_SAME_FIELDS = 8;
// An update restates those before it, which matter only if it copied an invalid value from one. Each costs time to keep.
const MAX_UPDATES = 32;

/** One accepted write. */
export interface Entry extends Change, Pick<Write, 'verb'> {
  /** Equal for two writes that set the same fields. */
  readonly fieldsId: string;
  /** The same for what the write itself changed, where an update also restates the writes before it. */
  readonly ownFieldsId?: string;
  readonly sinceMs: number;
  /** Orders the writes of all targets, also across restarts. */
  readonly sequence: number;
}

/**
 * The stored writes of one target. Releases that keep no log store and deliver only `patch`, which is all the
 * writes merged. It is written with each new write, so that those releases can still read the row.
 */
export interface Row extends Target, Pick<Entry, 'verb' | 'patch' | 'sinceMs' | 'sequence'> {
  /** The uid of the object that was written to. A new object of the same name must not get these writes. */
  readonly uid: string;
  readonly authorization: string;
  readonly log?: readonly Entry[];
}

/** A write that waits for the link, with all that is needed to send it. */
export type Pending = Omit<Row, 'log'> & Entry;

export const keyOf = ({ identity, group, version, resource, namespace, name, subresource }: Target): string =>
  JSON.stringify([identity, group, version, resource, namespace, name, subresource]);

export const fieldsSetBy = (write: Target & Change): string[] => kindOf(write).fields(write.patch);

export function fieldsIdOf(write: Target & Change & Pick<Write, 'verb'>): string {
  return write.verb === 'update' && kindOf(write).restatesUpdates ? 'all' : shortId(fieldsSetBy(write).join('\n'));
}

export const ownFieldsIdOf = (write: Target & Change): string =>
  shortId(fieldsSetBy({ ...write, patch: write.ownChange ?? write.patch }).join('\n'));

export function logOf(row: Row): readonly Entry[] {
  const { verb, patch, sinceMs, sequence } = row;
  return row.log ?? [{ verb, patch, sinceMs, sequence, fieldsId: fieldsIdOf(row) }];
}

export function inOrder(rows: readonly Row[]): Pending[] {
  const pendingIn = (row: Row): Pending[] => {
    const { log: _log, ...shared } = row;
    return logOf(row).map((entry) => ({ ...shared, ...entry }));
  };
  return rows.flatMap(pendingIn).sort((a, b) => a.sequence - b.sequence);
}

/** Groups neighbours that set the same fields of the same target. The last of a group replaces the others. */
export function runsOf(writes: readonly Pending[]): Pending[][] {
  const runs: Pending[][] = [];
  for (const write of writes) {
    const run = runs.at(-1);
    const [first] = run ?? [];
    if (run && first?.fieldsId === write.fieldsId && keyOf(first) === keyOf(write)) run.push(write);
    else runs.push([write]);
  }
  return runs;
}

export const fitsInPatch = (patch: string, room: Room): boolean => Buffer.byteLength(patch) <= room.patchBytes;

/** The log with one more write. Undefined if it cannot fit, even without the writes that later ones replace. */
export function appended(earlier: readonly Entry[], entry: Entry, room: Room): Entry[] | undefined {
  let log = [...earlier, entry];
  const same = log.filter((one) => one.fieldsId === entry.fieldsId && one.ownFieldsId === entry.ownFieldsId);
  if (same.length > MAX_WITH_SAME_FIELDS) log = without(log, leastNeeded(same));
  const restated = log.filter(({ fieldsId }) => fieldsId === entry.fieldsId);
  if (restated.length > MAX_UPDATES) log = without(log, leastNeeded(restated));
  while (log.length > MAX_WRITES || bytesOf(log) > 2 * room.patchBytes) {
    const spare = leastNeeded(log);
    if (!spare) return undefined;
    log = without(log, spare);
  }
  return log;
}

const without = (log: readonly Entry[], entry: Entry | undefined): Entry[] => log.filter((other) => other !== entry);

const bytesOf = (log: readonly Entry[]): number =>
  log.reduce((sum, { patch, ownChange = '' }) => sum + Buffer.byteLength(patch) + Buffer.byteLength(ownChange), 0);

/**
 * Picks a write that a later one replaces. One that is repeated exactly goes first, since its value is not lost.
 * The first write to a set of fields goes last, because the writes after it may be valid only once it is applied.
 */
function leastNeeded(log: readonly Entry[]): Entry | undefined {
  const sameFields = (entry: Entry): Entry[] => log.filter(({ fieldsId }) => fieldsId === entry.fieldsId);
  const replaced = log.filter((entry) => sameFields(entry).at(-1) !== entry);
  const middle = replaced.filter((entry) => sameFields(entry)[0] !== entry);
  const isRepeated = (entry: Entry): boolean =>
    sameFields(entry).some(({ sequence, patch }) => sequence > entry.sequence && patch === entry.patch);
  return middle.find(isRepeated) ?? middle[0] ?? replaced[0];
}
