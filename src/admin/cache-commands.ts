import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import type { Availability } from '../cache/availability.js';
import type { Entries, Entry } from '../cache/store/entries.js';
import { isSoundEntry, isSoundView } from '../cache/store/scrub.js';
import { readObject } from '../cache/store/snapshot.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import type { Encoding, TypedItem } from '../kube/codec.js';
import { codecs, readAnnotations, readLabels } from '../kube/codecs.js';
import { encodingOf } from '../kube/media.js';
import { isNewer } from '../kube/resource-version.js';
import { resourceName, scopeText, splitKey } from '../kube/scope.js';
import type { Outbox } from '../outbox/outbox.js';
import type { Store } from '../storage/store.js';
import type { Upstream } from '../upstream/upstream.js';

/** A view or an entry. */
export interface RecordRow {
  readonly kind: 'list' | Entry['kind'];
  readonly identity: string;
  readonly resource: string;
  readonly namespace: string;
  /** A list's selectors, an object's or an account's name, or a discovery path. */
  readonly name: string;
  readonly encoding: string;
  readonly objects: number;
  readonly bytes: number;
  readonly confirmedAtMs: number;
}

/** One copy of one object. */
export interface ObjectRow {
  readonly identity: string;
  readonly resource: string;
  readonly namespace: string;
  readonly name: string;
  readonly resourceVersion: string;
  readonly encoding: Encoding;
  readonly form: string;
  readonly bytes: number;
}

export interface ShownObject {
  readonly object: unknown;
  /** Why `object` is not all of it. */
  readonly partial?: string;
  /** As the API server would send it, in base64. Never for a Secret. */
  readonly raw?: string;
}

export interface Verification {
  readonly records: number;
  readonly objects: number;
  readonly damaged: readonly RecordRow[];
  /** What the store found when it was opened. */
  readonly damageAtOpen?: string | undefined;
}

interface Contents {
  readonly store: Store;
  readonly views: Views;
  readonly entries: Entries;
}

interface PurgeOptions {
  readonly store: Store;
  readonly availability: Availability;
  readonly upstream: Upstream;
  readonly outbox: Outbox;
  readonly log: Logger;
}

interface Copy {
  readonly row: ObjectRow;
  read(): Promise<TypedItem | undefined>;
}

/** Secrets are held back here, so that they never leave the process that read them. */
export async function inspectCache(cache: Contents, command: string, query: URLSearchParams): Promise<unknown> {
  if (cache.store.problem && !cache.store.loaded)
    throw new InputError(`the cache cannot be read: ${cache.store.problem}`);
  if (command === 'verify') return verify(cache);
  if (command === 'get') return show(copies(cache, query), query);
  if (command !== 'ls') throw new InputError('this hub does not know that command; it may be of another version');
  if (query.has('resource')) return copies(cache, query).map(({ row }) => row);
  return [...cache.views.all.map(viewRow), ...cache.entries.all.map(entryRow)].filter((row) => matches(row, query));
}

export const WAITING_WRITES = 'the outbox holds writes that have not been delivered';

export function refuseLoss(why: string, query: URLSearchParams): void {
  if (!query.has('force')) throw new InputError(`${why}; add --force to purge anyway`);
}

/** Empties the store of a running hub. */
export async function purge(
  { store, availability, upstream, outbox, log }: PurgeOptions,
  query: URLSearchParams,
): Promise<object> {
  if (outbox.report().pending > 0) refuseLoss(WAITING_WRITES, query);
  if (availability.serving && !(upstream.online && upstream.confirmed)) {
    refuseLoss('the link is down, so the cache is all that this node has', query);
  }
  log.warn('purging the cache, as the operator asked');
  await store.reset();
  if (!store.loaded) throw new InputError(`the cache could not be started again: ${store.problem}`);
  return {};
}

function viewRow({ key: { identity, scope, representation }, index, bytes, state }: View): RecordRow {
  const { namespace, labels, fields } = scopeText(scope);
  return {
    ...{ kind: 'list', identity, resource: resourceName(scope), namespace },
    name: [fields, labels].filter(Boolean).join(','),
    encoding: representation.encoding,
    ...{ objects: index.size, bytes, confirmedAtMs: state?.confirmedAtMs ?? 0 },
  };
}

function entryRow(entry: Entry): RecordRow {
  const { kind, identity, namespace, name, contentType, size, confirmedAtMs } = entry;
  return {
    ...{ kind, identity, resource: resourceName(entry), namespace, name, encoding: encodingOf(contentType) ?? '' },
    ...{ objects: Number(entry.status < 400 || kind === 'discovery'), bytes: size, confirmedAtMs },
  };
}

/** A resource may leave out its group, and an identity may be given in part. */
function isOfKind(row: Pick<ObjectRow, 'identity' | 'resource'>, query: URLSearchParams): boolean {
  return (
    row.identity.includes(query.get('identity') ?? '') &&
    `${row.resource}.`.startsWith(`${query.get('resource') ?? row.resource}.`)
  );
}

function matches(
  row: Pick<ObjectRow, 'identity' | 'resource' | 'namespace' | 'name'>,
  query: URLSearchParams,
): boolean {
  return (
    isOfKind(row, query) &&
    row.namespace === (query.get('namespace') ?? row.namespace) &&
    row.name === (query.get('name') ?? row.name)
  );
}

/** Tokens and Tables are entries of other kinds, so neither is ever among these. */
function copies({ views, entries }: Contents, query: URLSearchParams): Copy[] {
  const found: Copy[] = [];
  for (const view of views.all) {
    const { identity, scope, representation } = view.key;
    const common = { identity, resource: resourceName(scope), ...representation };
    if (!isOfKind(common, query)) continue;
    for (const [key, { resourceVersion, size }] of view.index.entries()) {
      const row = { ...common, ...splitKey(key), resourceVersion, bytes: size };
      const read = async (): Promise<TypedItem | undefined> => {
        const item = await readObject(view, key);
        return item && { type: view.itemType, item };
      };
      if (matches(row, query)) found.push({ row, read });
    }
  }
  for (const entry of entries.all) {
    const { identity, namespace, name, resourceVersion, size: bytes } = entry;
    const encoding = encodingOf(entry.contentType);
    if (entry.kind !== 'object' || !encoding) continue;
    const form = entry.variant.endsWith('metadata') ? 'metadata' : 'full';
    const row = { identity, resource: resourceName(entry), encoding, form, namespace, name, resourceVersion, bytes };
    const read = async (): Promise<TypedItem | undefined> => {
      const body = await entries.read(entry);
      return body && codecs[encoding].unwrap(body);
    };
    if (matches(row, query)) found.push({ row, read });
  }
  return found;
}

/** The newest whole copy, and of those one in JSON. */
function bestFirst({ row: a }: Copy, { row: b }: Copy): number {
  return (
    Number(b.form === 'full') - Number(a.form === 'full') ||
    Number(isNewer(b.resourceVersion, a.resourceVersion)) - Number(isNewer(a.resourceVersion, b.resourceVersion)) ||
    Number(b.encoding === 'json') - Number(a.encoding === 'json')
  );
}

async function show(found: Copy[], query: URLSearchParams): Promise<ShownObject> {
  const asked = `${query.get('resource')} ${JSON.stringify(query.get('name'))}`;
  const [best] = found.sort(bestFirst);
  if (!best) throw new InputError(`the cache holds no ${asked}; "holdfast cache ls" shows what it holds`);
  const places = new Set(found.map(({ row }) => `${row.resource}${row.namespace && ` -n ${row.namespace}`}`));
  if (places.size > 1) throw new InputError(`there are several ${asked}; choose from ${[...places].sort().join(', ')}`);
  const typed = await best.read();
  if (!typed) throw new InputError(`the cached copy of ${asked} was damaged, and has been dropped`);

  const { resource, encoding, name, namespace, resourceVersion } = best.row;
  const metadata = { name, namespace: namespace || undefined, resourceVersion };
  // Not even its annotations, where kubectl apply keeps a copy of the data.
  if (resource === 'secrets')
    return { object: { ...typed.type, metadata }, partial: "a Secret's content is never printed" };
  const body = codecs[encoding].wrap(typed);
  const raw = body.toString('base64');
  if (encoding === 'json') return { object: JSON.parse(body.toString()), raw };
  const labels = Object.fromEntries(readLabels(encoding, typed.item));
  const annotations = Object.fromEntries(readAnnotations(encoding, typed.item));
  const partial = 'it is cached as protobuf, so only its metadata is shown; --raw writes all of its bytes';
  return { object: { ...typed.type, metadata: { ...metadata, labels, annotations } }, partial, raw };
}

/** Reading checks every checksum, and drops what fails so that it fills again. */
async function verify({ views, entries }: Contents): Promise<Verification> {
  const rows: RecordRow[] = [];
  const damaged: RecordRow[] = [];
  const check = async (row: RecordRow, isSound: () => Promise<boolean>): Promise<void> => {
    rows.push(row);
    if (!(await isSound())) damaged.push(row);
  };
  for (const view of views.all) {
    if (!view.state) continue;
    await check(viewRow(view), () => isSoundView(view));
  }
  for (const entry of entries.all) {
    if (entries.find(entry, entry.variant) !== entry) continue;
    await check(entryRow(entry), () => isSoundEntry(entries, entry));
  }
  return { records: rows.length, objects: rows.reduce((sum, row) => sum + row.objects, 0), damaged };
}
