import { LRUCache } from 'lru-cache';
import type { Encoding } from './codec.js';

/** A form that the hub can decode: whole objects, or only their metadata. */
export interface Representation {
  readonly encoding: Encoding;
  readonly form: 'full' | 'metadata';
  /** The client asked for objects without their managedFields. A server that does not know how sends them whole. */
  readonly trimmed?: true;
}

export interface Accept {
  readonly header: string | undefined;
  /** The decodable forms that the client takes, best first. */
  readonly representations: readonly Representation[];
  readonly prefersTable: boolean;
  /** False if it has a parameter that may change the body in a way that `representations` does not tell. */
  readonly understood: boolean;
  /** The header without CBOR, which the hub can neither store nor filter. */
  readonly withoutCbor: string | undefined;
  /** The header with only the entries behind `representations`. */
  readonly decodable: string | undefined;
}

const ENCODINGS = new Map<string, Encoding>([
  ['application/json', 'json'],
  ['application/vnd.kubernetes.protobuf', 'protobuf'],
]);
const WILDCARDS = ['*/*', 'application/*'];
const DROP = 'drop=metadata.managedFields';
const UNDERSTOOD_PARAMETER = /^(?:(?:q|charset|pretty|stream)=.*|)$/;
const CONVERSION = /^(?:as|g|v)=/;
const UNDERSTOOD_CONVERSION =
  /^(?:as=Table;g=meta\.k8s\.io;v=v1(?:beta1)?|as=PartialObjectMetadata(?:List)?;g=meta\.k8s\.io;v=v1|)$/;

interface MediaRange {
  readonly text: string;
  readonly type: string;
  readonly as: string | undefined;
  readonly quality: number;
  readonly parameters: readonly string[];
}

function parseRange(text: string): MediaRange {
  const [type = '', ...parameters] = text.split(';').map((part) => part.trim());
  const parameter = (name: string): string | undefined =>
    parameters.find((part) => part.startsWith(`${name}=`))?.slice(name.length + 1);
  const quality = Number(parameter('q') ?? 1);
  return { text: text.trim(), type: type.toLowerCase(), as: parameter('as'), quality, parameters };
}

/** The parameters of a type that the hub never stores do not matter. */
function isUnderstood({ type, parameters }: MediaRange): boolean {
  if (!ENCODINGS.has(type) && !WILDCARDS.includes(type)) return true;
  const conversion = parameters.filter((one) => CONVERSION.test(one)).sort();
  return (
    UNDERSTOOD_CONVERSION.test(conversion.join(';')) &&
    parameters.every((one) => one === DROP || CONVERSION.test(one) || UNDERSTOOD_PARAMETER.test(one))
  );
}

/** A client that asks for trimmed objects also takes whole ones, since most servers ignore the parameter. */
function representationsOf(range: MediaRange): Representation[] {
  const whole = representationOf(range);
  if (!whole) return [];
  return range.parameters.includes(DROP) ? [{ ...whole, trimmed: true }, whole] : [whole];
}

function representationOf({ type, as }: MediaRange): Representation | undefined {
  const encoding = WILDCARDS.includes(type) ? 'json' : ENCODINGS.get(type);
  if (!encoding) return undefined;
  if (as === undefined) return { encoding, form: 'full' };
  return as.startsWith('PartialObjectMetadata') ? { encoding, form: 'metadata' } : undefined;
}

// A node's clients send a handful of different headers, again and again.
const recent = new LRUCache<string, Accept>({ max: 32 });

export function parseAccept(header: string | undefined): Accept {
  const known = recent.get(`${header}`);
  if (known && known.header === header) return known;
  const accept = negotiate(header);
  recent.set(`${header}`, accept);
  return accept;
}

/** Orders entries as the API server does: by quality, then concrete types before wildcards. */
function negotiate(header: string | undefined): Accept {
  const wild = (range: MediaRange): number => Number(WILDCARDS.includes(range.type));
  const ranges = (header || '*/*')
    .split(',')
    .map(parseRange)
    .sort((a, b) => b.quality - a.quality || wild(a) - wild(b));
  const only = (keep: (range: MediaRange) => unknown): string | undefined => {
    const kept = ranges.filter(keep);
    return kept.length === 0 || kept.length === ranges.length ? header : kept.map((range) => range.text).join(',');
  };
  return {
    header,
    representations: ranges.flatMap(representationsOf),
    prefersTable: ranges[0]?.as === 'Table',
    understood: ranges.every(isUnderstood),
    withoutCbor: only((range) => !range.type.includes('cbor')),
    decodable: only(representationOf),
  };
}

export function encodingOf(contentType: string | undefined): Encoding | undefined {
  return ENCODINGS.get(contentType?.split(';', 1)[0]?.trim() ?? '');
}

export function formOf(kind: string): Representation['form'] | undefined {
  if (kind === 'Table' || kind === 'Status') return undefined;
  return kind.startsWith('PartialObjectMetadata') ? 'metadata' : 'full';
}

export function sameRepresentation(a: Representation, b: Representation): boolean {
  return a.encoding === b.encoding && a.form === b.form && a.trimmed === b.trimmed;
}

/** What to ask for when the hub lists or watches for itself. Custom resources come as JSON regardless. */
export function acceptHeader({ encoding, form, trimmed }: Representation, verb: 'list' | 'watch'): string {
  const as = form === 'full' ? '' : `;as=PartialObjectMetadata${verb === 'list' ? 'List' : ''};g=meta.k8s.io;v=v1`;
  const parameters = trimmed ? `${as};${DROP}` : as;
  const json = `application/json${parameters}`;
  return encoding === 'json' ? json : `application/vnd.kubernetes.protobuf${parameters},${json}`;
}
