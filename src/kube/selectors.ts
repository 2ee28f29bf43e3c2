// Label and field selectors, read as k8s.io/apimachinery reads them.

export interface Requirement {
  readonly key: string;
  /** `=` and `==` are `in` with one value, and `!=` is `notin`. */
  readonly operator: 'in' | 'notin' | 'exists' | 'absent' | 'gt' | 'lt';
  readonly values: readonly string[];
  /** The one spelling of all that are equivalent. Joined by commas, these make a selector again. */
  readonly text: string;
}

// Go's lexer reads a NUL as the end of the token before it or, with none there, as the end of the selector.
const TOKEN = /[ \t\r\n]*(==|!=|[=!(),<>]|[^\0 \t\r\n=!(),<>]+)\0?/gy;
const NAME = /^[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?$/;
const DNS_LABEL = /^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$/;
const MAX_PREFIX_LENGTH = 253;

function isLabelKey(key: string): boolean {
  const slash = key.indexOf('/');
  if (!NAME.test(key.slice(slash + 1))) return false;
  if (slash < 0) return true;
  const prefix = key.slice(0, slash);
  return prefix.length <= MAX_PREFIX_LENGTH && prefix.split('.').every((label) => DNS_LABEL.test(label));
}

function int64(text: string | undefined): bigint | undefined {
  if (text === undefined || !/^[+-]?\d+$/.test(text)) return undefined;
  const value = BigInt(text);
  return BigInt.asIntN(64, value) === value ? value : undefined;
}

function membership(key: string, operator: 'in' | 'notin', given: string[]): Requirement | undefined {
  if (!given.every((value) => value === '' || NAME.test(value))) return undefined;
  const values = [...new Set(given)].sort();
  const sign = operator === 'in' ? '=' : '!=';
  const text = values.length === 1 ? `${key}${sign}${values[0]}` : `${key} ${operator} (${values.join(',')})`;
  return { key, operator, values, text };
}

/** The values in `( a , b )`. Every gap, as in `()` or `(a,,b)`, is the empty value. */
function valueSet(tokens: string[]): string[] | undefined {
  if (tokens[0] !== '(' || tokens.at(-1) !== ')') return undefined;
  const inner = tokens.slice(1, -1);
  // Go's parser takes commas in pairs, and wants a value after a pair.
  const trailingCommas = inner.length - 1 - inner.findLastIndex((token) => token !== ',');
  if (trailingCommas > 0 && trailingCommas % 2 === 0) return undefined;
  // Two values with no comma between them keep their space, and so fail as one.
  return inner
    .join(' ')
    .split(',')
    .map((value) => value.replace(/^ | $/g, ''));
}

function labelRequirement(tokens: string[]): Requirement | undefined {
  const absent = tokens[0] === '!';
  const [key = '', sign, ...rest] = absent ? tokens.slice(1) : tokens;
  if (!isLabelKey(key)) return undefined;
  if (sign === undefined) return { key, operator: absent ? 'absent' : 'exists', values: [], text: tokens.join('') };
  if (absent) return undefined;
  if (sign === 'in' || sign === 'notin') {
    const values = valueSet(rest);
    return values && membership(key, sign, values);
  }
  const value = rest.join(' ');
  if (sign === '=' || sign === '==') return membership(key, 'in', [value]);
  if (sign === '!=') return membership(key, 'notin', [value]);
  // A bound must be a valid label value too, which rules out a sign.
  const bound = NAME.test(value) ? int64(value) : undefined;
  if (bound === undefined || (sign !== '>' && sign !== '<')) return undefined;
  return { key, operator: sign === '>' ? 'gt' : 'lt', values: [`${bound}`], text: `${key}${sign}${bound}` };
}

function normalise(requirements: (Requirement | undefined)[]): Requirement[] | undefined {
  const byText = new Map<string, Requirement>();
  for (const requirement of requirements) {
    if (!requirement) return undefined;
    byText.set(requirement.text, requirement);
  }
  return [...byText.values()].sort((a, b) => (a.text < b.text ? -1 : 1));
}

/** Sorted, with no duplicates. Undefined for a selector that the API server would refuse. */
export function parseLabelSelector(text: string): Requirement[] | undefined {
  const terms: string[][] = [];
  let term: string[] = [];
  let inSet = false;
  for (const [, token = ''] of text.matchAll(TOKEN)) {
    if (token === '(' || token === ')') inSet = token === '(';
    if (token === ',' && !inSet) {
      terms.push(term);
      term = [];
    } else term.push(token);
  }
  return terms.length === 0 && term.length === 0 ? [] : normalise([...terms, term].map(labelRequirement));
}

const FIELD_TERM = /(?:\\.?|[^\\,])+/gs;
const FIELD_OPERATOR = /!=|==|=/;
const FIELD_ESCAPE = /\\([\\,=])/g;

function fieldRequirement(term: string): Requirement | undefined {
  const sign = FIELD_OPERATOR.exec(term);
  // No resource has a field with no name.
  if (!sign || sign.index === 0) return undefined;
  const key = term.slice(0, sign.index);
  const escaped = term.slice(sign.index + sign[0].length);
  if (/[\\,=]/.test(escaped.replace(FIELD_ESCAPE, ''))) return undefined;
  const negated = sign[0] === '!=';
  const values = [escaped.replace(FIELD_ESCAPE, '$1')];
  return { key, operator: negated ? 'notin' : 'in', values, text: `${key}${negated ? '!=' : '='}${escaped}` };
}

/**
 * Sorted, with no duplicates. Undefined for a selector that the API server would refuse for any resource; which fields
 * a given resource offers is not known here. Spaces are part of keys and values.
 */
export function parseFieldSelector(text: string): Requirement[] | undefined {
  // Go drops empty terms, and those with neither key nor value.
  const terms = (text.match(FIELD_TERM) ?? []).filter((term) => !/^(?:!=|==|=)$/.test(term));
  return normalise(terms.map(fieldRequirement));
}

/** `value` is undefined for a label that the object lacks. A field that is not set has the value ''. */
export function satisfies(requirement: Pick<Requirement, 'operator' | 'values'>, value: string | undefined): boolean {
  switch (requirement.operator) {
    case 'in':
      return value !== undefined && requirement.values.includes(value);
    case 'notin':
      return value === undefined || !requirement.values.includes(value);
    case 'exists':
      return value !== undefined;
    case 'absent':
      return value === undefined;
    case 'gt':
    case 'lt': {
      const actual = int64(value);
      const bound = int64(requirement.values[0]);
      if (actual === undefined || bound === undefined) return false;
      return requirement.operator === 'gt' ? actual > bound : actual < bound;
    }
  }
}
