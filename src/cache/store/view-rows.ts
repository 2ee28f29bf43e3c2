import { crc32 } from 'node:zlib';
import { SHORT_ID_LENGTH, shortId } from '../../base/short-id.js';
import type { TypeMeta } from '../../kube/codec.js';
import type { Representation } from '../../kube/media.js';
import { type Scope, type ScopeText, scopeText } from '../../kube/scope.js';

// A view on disk. Objects and blocks are written once, under a key that names their content, so a list can be staged
// beside the one that it replaces. The layout, the log and the header then switch over in one commit.
//
//   view/ID                               the header, as JSON
//   layout/ID                             the names of its segments, in key order
//   segment/ID/NAMESPACE/NAME/HASH        a segment's table, under the key of its first object
//   block/ID/NAMESPACE/NAME/HASH          its objects
//   index/ID/NAMESPACE/NAME               the log: "VERSION SUM SIZE", or "deleted"
//   object/ID/NAMESPACE/NAME/VERSION.SUM  a logged object
//
// Format 1 has no segments, so its views are read as ones whose every object is in the log.
export const HEADERS = 'view/';
export const LAYOUTS = 'layout/';
export const SEGMENTS = 'segment/';
export const BLOCKS = 'block/';
export const INDEX = 'index/';
export const OBJECTS = 'object/';
const DELETED = 'deleted';
export const ID_LENGTH = SHORT_ID_LENGTH;

export interface ViewKey {
  readonly identity: string;
  readonly scope: Scope;
  readonly representation: Representation;
}

/** Which content an object has. */
export interface Stored {
  readonly resourceVersion: string;
  readonly sum: number;
  readonly size: number;
}

/** An entry of a view's log. Null says that an object which some segment holds has been deleted. */
export type Logged = Stored | null;

interface SegmentName {
  readonly first: string;
  readonly name: string;
}

export interface ViewState {
  readonly listType: TypeMeta;
  /** The list's envelope, in base64. */
  readonly envelope: string;
  readonly resourceVersion: string;
  /** Nothing changed between this version and `resourceVersion`. */
  readonly quietSince: string;
  /** The latest version at which the content is known to have changed. */
  readonly changedAt: string;
  /** When the server last vouched for it. Only ever shown: a wrong clock must decide nothing. */
  readonly confirmedAtMs: number;
  /** The verb that the server has since answered with 403. */
  readonly forbidden?: string | undefined;
  /** It was recorded before etcd was restored from a backup, so its resourceVersions mean nothing now. */
  readonly beforeRestore?: boolean | undefined;
}

/** Format 1's names for the fields that the code calls otherwise. */
type StoredState = Omit<ViewState, 'envelope' | 'forbidden' | 'beforeRestore'> & {
  readonly shell: string;
  readonly suspended?: string | undefined;
  readonly superseded?: boolean | undefined;
};

export function encodeState({ envelope, forbidden, beforeRestore, ...rest }: ViewState): StoredState {
  return { ...rest, shell: envelope, suspended: forbidden, superseded: beforeRestore };
}

export function decodeState({ shell, suspended, superseded, ...rest }: StoredState): ViewState {
  return { ...rest, envelope: shell, forbidden: suspended, beforeRestore: superseded };
}

export interface Header {
  readonly identity: string;
  readonly scope: ScopeText;
  readonly representation: Representation;
  readonly state: StoredState;
  /** This and `digest`, a sum over the layout and the log, reveal a row that was lost or wrongly came back. */
  readonly count: number;
  readonly digest: number;
  readonly used: number;
}

export function viewId({ identity, scope, representation }: ViewKey): string {
  const { encoding, form, trimmed } = representation;
  return shortId(identity, Object.values(scopeText(scope)), encoding, trimmed ? `trimmed ${form}` : form);
}

export function describe(resourceVersion: string, item: Buffer): Stored {
  return { resourceVersion, sum: crc32(item) | 0, size: item.length };
}

export function sameStored(a: Logged | undefined, b: Stored): boolean {
  return a?.sum === b.sum && a.resourceVersion === b.resourceVersion;
}

export const sumOf = (key: string, logged: Logged): number => logged?.sum ?? crc32(key);

export const indexRow = (id: string, key: string): string => `${INDEX}${id}/${key}`;

export const objectRow = (id: string, key: string, { resourceVersion, sum }: Stored): string =>
  `${OBJECTS}${id}/${key}/${resourceVersion}.${sum}`;

export const segmentRow = (id: string, { first, name }: SegmentName): string => `${SEGMENTS}${id}/${first}/${name}`;

export const blockRow = (id: string, { first, name }: SegmentName): string => `${BLOCKS}${id}/${first}/${name}`;

export const encodeLogged = (logged: Logged): Buffer =>
  Buffer.from(logged ? `${logged.resourceVersion} ${logged.sum} ${logged.size}` : DELETED);

export function decodeLogged(row: Buffer): Logged {
  const [resourceVersion = '', sum, size] = row.toString().split(' ');
  return sum === undefined ? null : { resourceVersion, sum: Number(sum) | 0, size: Number(size) | 0 };
}

/** Takes apart a key under `SEGMENTS` or `BLOCKS`. */
export function parseSegmentRow(row: string): SegmentName & { id: string } {
  const slash = row.lastIndexOf('/');
  return { id: row.slice(0, ID_LENGTH), first: row.slice(ID_LENGTH + 1, slash), name: row.slice(slash + 1) };
}

/** Takes apart a key under `OBJECTS`. */
export function parseObjectRow(row: string): { id: string; key: string; stored: Stored } {
  const slash = row.lastIndexOf('/');
  const dot = row.lastIndexOf('.');
  const stored = { resourceVersion: row.slice(slash + 1, dot), sum: Number(row.slice(dot + 1)), size: 0 };
  return { id: row.slice(0, ID_LENGTH), key: row.slice(ID_LENGTH + 1, slash), stored };
}
