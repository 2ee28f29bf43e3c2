// A list's envelope: everything but its items.
import { createRequire } from 'node:module';
import type { Token } from 'stream-json/core/parser.js';
import { type ListMeta, type TypeMeta, WireError } from '../codec.js';
import { MAX_JSON_DEPTH } from '../limits.js';
import { editMetadata, quoted, setMember } from './object.js';
import { expected, findMember, findValue, readString } from './scan.js';

let tokenizer: typeof import('stream-json/core/parser.js') | undefined;

/** stream-json checks the whole grammar, which is affordable here. A node that speaks only protobuf never loads it. */
function tokenize(bytes: Buffer): Token[] {
  tokenizer ??= createRequire(import.meta.url)('stream-json/core/parser.js') as NonNullable<typeof tokenizer>;
  const parse = tokenizer.jsonParser({ streamValues: false, maxDepth: MAX_JSON_DEPTH });
  try {
    const tokens = parse(bytes.toString());
    return typeof tokens === 'symbol' ? [] : tokens.values;
  } catch {
    throw expected('a valid list');
  }
}

/** `bytes` is known to have balanced brackets. */
export function readListMeta(bytes: Buffer): ListMeta {
  const listMeta = { apiVersion: '', kind: '', resourceVersion: '', continue: '', bytes };
  const path: string[] = [];
  for (const token of tokenize(bytes)) {
    if (token.name === 'startObject' || token.name === 'startArray') path.push('');
    else if (token.name === 'endObject' || token.name === 'endArray') path.pop();
    else if (token.name === 'keyValue') path[path.length - 1] = token.value;
    else if (token.name === 'stringValue') {
      const [outer, inner] = path;
      if (path.length === 1 && (outer === 'kind' || outer === 'apiVersion')) listMeta[outer] = token.value;
      if (path.length === 2 && outer === 'metadata' && (inner === 'resourceVersion' || inner === 'continue')) {
        listMeta[inner] = token.value;
      }
    }
  }
  // The tokenizer waits for more input when what it has might yet become a token.
  if (path.length > 0) throw expected('a valid list');
  // Any other JSON object would pass for an empty list, and an empty list of pods makes kubelet kill them all.
  const isList = listMeta.kind.endsWith('List') || (listMeta.kind !== '' && findMember(bytes, 'items') !== undefined);
  if (!isList) throw new WireError('MALFORMED', 'the body is not a list');
  return listMeta;
}

const BLANK_LIST = Buffer.from('{"kind":"","apiVersion":"","metadata":{},"items":[]}\n');

export function makeListMeta(listType: TypeMeta, resourceVersion: string, from: Buffer = BLANK_LIST): ListMeta {
  const { apiVersion, kind } = listType;
  const typed = setMember(setMember(from, 'kind', quoted(kind)), 'apiVersion', quoted(apiVersion));
  const bytes = editMetadata(typed, (metadata) => {
    // A complete list of custom resources has an empty `continue`, which stays.
    const token = findValue(metadata, ['continue']);
    const last = token !== undefined && readString(metadata, token) ? setMember(metadata, 'continue') : metadata;
    return setMember(setMember(last, 'remainingItemCount'), 'resourceVersion', quoted(resourceVersion));
  });
  return { apiVersion, kind, resourceVersion, continue: '', bytes };
}

const NO_ITEMS = Buffer.from('[]');

export function frameList(listMeta: ListMeta): { head: Buffer; tail: Buffer } {
  const bytes = setMember(listMeta.bytes, 'items', NO_ITEMS);
  const items = findMember(bytes, 'items');
  if (!items) throw expected('items');
  return { head: bytes.subarray(0, items.start + 1), tail: bytes.subarray(items.start + 1) };
}
