import { crc32 } from 'node:zlib';
import { SHORT_ID_LENGTH, shortId } from '../../base/short-id.js';
import type { TypeMeta } from '../../kube/codec.js';
import type { Representation } from '../../kube/media.js';
import { type Scope, type ScopeText, scopeText } from '../../kube/scope.js';

// A view on disk. Objects are written once, under a key that names their content, so a list can be staged beside
// the one that it replaces, and an unchanged object is never written again. Index rows and the header then
// switch over in one commit.
//
//   view/ID                     the header, as JSON
//   index/ID/NAMESPACE/NAME     "VERSION SUM SIZE"
//   object/ID/NAMESPACE/NAME/VERSION.SUM
export const HEADERS = 'view/';
export const INDEX = 'index/';
export const OBJECTS = 'object/';
export const ID_LENGTH = SHORT_ID_LENGTH;

export interface ViewKey {
  readonly identity: string;
  readonly scope: Scope;
  readonly representation: Representation;
}

/** Which content an object has. */
export interface Stored {
  readonly version: string;
  readonly sum: number;
  readonly size: number;
}

export interface ViewState {
  readonly listType: TypeMeta;
  /** The list's envelope, in base64. */
  readonly shell: string;
  readonly resourceVersion: string;
  /** Nothing changed between this version and `resourceVersion`. */
  readonly quietSince: string;
  /** The latest version at which the content is known to have changed. */
  readonly changedAt: string;
  /** When the server last vouched for it. Only ever shown: a wrong clock must decide nothing. */
  readonly confirmedAtMs: number;
  /** The verb that the server has since refused. */
  readonly suspended?: string | undefined;
  /** It belongs to a history that a restored etcd has lost. */
  readonly superseded?: boolean | undefined;
}

export interface Header {
  readonly identity: string;
  readonly scope: ScopeText;
  readonly representation: Representation;
  readonly state: ViewState;
  /** With `digest`, the sum of the objects' sums, this shows an index row that is missing or back from the dead. */
  readonly count: number;
  readonly digest: number;
  readonly used: number;
}

export function viewId({ identity, scope, representation }: ViewKey): string {
  return shortId(identity, Object.values(scopeText(scope)), representation.encoding, representation.form);
}

export function describe(version: string, item: Buffer): Stored {
  return { version, sum: crc32(item) | 0, size: item.length };
}

export function sameStored(a: Stored | undefined, b: Stored): boolean {
  return a !== undefined && a.sum === b.sum && a.version === b.version;
}

export const indexRow = (id: string, key: string): string => `${INDEX}${id}/${key}`;

export const objectRow = (id: string, key: string, { version, sum }: Stored): string =>
  `${OBJECTS}${id}/${key}/${version}.${sum}`;

export const encodeStored = ({ version, sum, size }: Stored): Buffer => Buffer.from(`${version} ${sum} ${size}`);

export function decodeStored(row: Buffer): Stored {
  const [version = '', sum, size] = row.toString().split(' ');
  return { version, sum: Number(sum) | 0, size: Number(size) | 0 };
}

/** Takes apart a key under `OBJECTS`. */
export function parseObjectRow(row: string): { id: string; key: string; stored: Stored } {
  const slash = row.lastIndexOf('/');
  const dot = row.lastIndexOf('.');
  const stored = { version: row.slice(slash + 1, dot), sum: Number(row.slice(dot + 1)), size: 0 };
  return { id: row.slice(0, ID_LENGTH), key: row.slice(ID_LENGTH + 1, slash), stored };
}
