import type { ObjectMeta } from './codec.js';
import { readLabels } from './codecs.js';
import { fieldReader } from './field-values.js';
import type { Representation } from './media.js';
import { parseFieldSelector, parseLabelSelector, type Requirement, satisfies } from './selectors.js';

export interface Resource {
  readonly group: string;
  readonly version: string;
  readonly resource: string;
}

export type GroupResource = Pick<Resource, 'group' | 'resource'>;

/** A collection: which objects a list or watch is about. An empty namespace means all, or none. */
export interface Scope extends Resource {
  readonly namespace: string;
  readonly labels: readonly Requirement[];
  readonly fields: readonly Requirement[];
}

/** A scope with its selectors as canonical text. */
export interface ScopeText extends Resource {
  readonly namespace: string;
  readonly labels: string;
  readonly fields: string;
}

/** The objects of a wider collection that belong to a narrower one. */
export interface Slice {
  /** Set when the slice can hold only this object. */
  readonly onlyKey?: string | undefined;
  hasKey(key: string): boolean;
  /** Whether `hasKey` is true of any key, so that nobody need ask. */
  readonly everyKey?: boolean;
  /** Absent when the key alone decides. */
  readonly hasItem?: ((item: Buffer) => boolean) | undefined;
}

const NAME = 'metadata.name';
const NAMESPACE = 'metadata.namespace';

export const objectKey = ({ namespace, name }: Pick<ObjectMeta, 'namespace' | 'name'>): string =>
  `${namespace}/${name}`;

export function splitKey(key: string): { namespace: string; name: string } {
  const slash = key.indexOf('/');
  return { namespace: key.slice(0, slash), name: key.slice(slash + 1) };
}

/** As kubectl spells it: `pods`, `endpointslices.discovery.k8s.io`. */
export function resourceName({ group, resource }: GroupResource): string {
  return group ? `${resource}.${group}` : resource;
}

export const sameResource = (a: GroupResource, b: GroupResource): boolean =>
  a.group === b.group && a.resource === b.resource;

export function scopeText({ group, version, resource, namespace, labels, fields }: Scope): ScopeText {
  const text = (requirements: readonly Requirement[]): string => requirements.map((r) => r.text).join(',');
  return { group, version, resource, namespace, labels: text(labels), fields: text(fields) };
}

export const sameScope = (a: Scope, b: Scope): boolean => JSON.stringify(scopeText(a)) === JSON.stringify(scopeText(b));

export function parseScope(text: Resource & Partial<ScopeText>): Scope | undefined {
  const labels = parseLabelSelector(text.labels ?? '');
  const fields = parseFieldSelector(text.fields ?? '');
  const { group, version, resource, namespace = '' } = text;
  return labels && fields && { group, version, resource, namespace, labels, fields };
}

export function wholeResource({ group, version, resource }: Resource): Scope {
  return { group, version, resource, namespace: '', labels: [], fields: [] };
}

function fieldIs(key: string, value: string): Requirement {
  return { key, operator: 'in', values: [value], text: `${key}=${value.replace(/[\\,=]/g, '\\$&')}` };
}

export function namedIn(scope: Scope, name: string): Scope {
  return { ...scope, labels: [], fields: [fieldIs(NAME, name)] };
}

export function selectedValue(scope: Scope, field: string): string | undefined {
  return scope.fields.find((r) => r.key === field && r.operator === 'in')?.values[0];
}

/** The one name that the scope selects, or "". */
export const selectedName = (scope: Scope): string => selectedValue(scope, NAME) ?? '';

export function collectionUrl(scope: Scope, parameters: Record<string, string> = {}): string {
  const { group, version, resource, namespace, labels, fields } = scopeText(scope);
  const query = new URLSearchParams(parameters);
  if (labels) query.set('labelSelector', labels);
  if (fields) query.set('fieldSelector', fields);
  const base = group ? `/apis/${group}/${version}` : `/api/${version}`;
  return `${base}${namespace ? `/namespaces/${namespace}` : ''}/${resource}${query.size ? `?${query}` : ''}`;
}

const lacking = (from: readonly Requirement[], wanted: readonly Requirement[]): Requirement[] =>
  wanted.filter((requirement) => !from.some((other) => other.text === requirement.text));

/**
 * How to cut `narrow` out of `wide`, both of one resource. Undefined if `wide` may lack some of it, or if a
 * field cannot be evaluated here: a selector is never ignored.
 */
export function sliceOf(wide: Scope, narrow: Scope, { encoding, form }: Representation): Slice | undefined {
  if (wide.namespace && wide.namespace !== narrow.namespace) return undefined;
  if (lacking(narrow.labels, wide.labels).length || lacking(narrow.fields, wide.fields).length) return undefined;

  const onKey: ((key: string) => boolean)[] = [];
  const onItem: ((item: Buffer) => boolean)[] = [];
  if (narrow.namespace !== wide.namespace) onKey.push((key) => key.startsWith(`${narrow.namespace}/`));
  for (const field of lacking(wide.fields, narrow.fields)) {
    const read = form === 'full' ? fieldReader(narrow.group, narrow.resource, field.key) : undefined;
    if (field.key === NAME) onKey.push((key) => satisfies(field, splitKey(key).name));
    else if (field.key === NAMESPACE) onKey.push((key) => satisfies(field, splitKey(key).namespace));
    else if (read) onItem.push((item) => satisfies(field, read(encoding, item)));
    else return undefined;
  }
  const labels = lacking(wide.labels, narrow.labels);
  if (labels.length) {
    onItem.push((item) => {
      const values = readLabels(encoding, item);
      return labels.every((label) => satisfies(label, values.get(label.key)));
    });
  }
  const name = selectedName(narrow);
  return {
    onlyKey: name && narrow.namespace ? objectKey({ namespace: narrow.namespace, name }) : undefined,
    hasKey: (key) => onKey.every((test) => test(key)),
    everyKey: onKey.length === 0,
    hasItem: onItem.length ? (item) => onItem.every((test) => test(item)) : undefined,
  };
}
