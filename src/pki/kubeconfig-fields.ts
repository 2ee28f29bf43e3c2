import { InputError } from '../base/input-error.js';

/** A mapping in a kubeconfig. */
export type Fields = Readonly<Record<string, unknown>>;

export function text(fields: Fields, field: string): string | undefined {
  const value = fields[field];
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value !== 'string') throw new InputError(`${field} is not a string; put its value in quotes`);
  return value;
}

export function list(fields: Fields, field: string): Fields[] {
  const value = fields[field] ?? [];
  if (!Array.isArray(value)) throw new InputError(`${field} is not a list; start each of its entries with "- "`);
  return value.filter(isFields);
}

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Tools write `null`, `""`, `[]` and `{}` for fields that are not in use. */
export function isSet(value: unknown): boolean {
  if (value === undefined || value === null || value === '') return false;
  return typeof value !== 'object' || Object.keys(value).length > 0;
}

export function texts(fields: Fields, field: string): string[] {
  const value = fields[field] ?? [];
  if (Array.isArray(value) && value.every((item) => typeof item === 'string')) return value;
  throw new InputError(`${field} is not a list of strings; start each entry with "- ", and put it in quotes`);
}

/** kubectl reads YAML 1.1, in which all of these are true. */
export function isTrue(value: unknown): boolean {
  return /^(true|yes|y|on)$/i.test(String(value));
}
