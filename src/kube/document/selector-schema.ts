import { type Requirement, satisfies } from '../selectors.js';
import type { Document } from './document.js';
import { message, repeated, string, stringMap } from './fields.js';

// Selectors as they stand in objects. kube/selectors.ts reads them from URLs.

const EXPRESSION = { key: string(1), operator: string(2), values: repeated(string(3)) };
const TERM = { matchExpressions: repeated(message(1, EXPRESSION)), matchFields: repeated(message(2, EXPRESSION)) };

export const LABEL_SELECTOR = { matchLabels: stringMap(1), matchExpressions: repeated(message(2, EXPRESSION)) };
export const NODE_SELECTOR = { nodeSelectorTerms: repeated(message(1, TERM)) };

const OPERATORS = new Map<string, Requirement['operator']>([
  ['In', 'in'],
  ['NotIn', 'notin'],
  ['Exists', 'exists'],
  ['DoesNotExist', 'absent'],
  ['Gt', 'gt'],
  ['Lt', 'lt'],
]);

type Labels = ReadonlyMap<string, string>;

export interface LabelledNode {
  readonly name: string;
  readonly labels: Labels;
}

function allHold(expressions: readonly Document<typeof EXPRESSION>[], labels: Labels): boolean {
  return expressions.every((one) => {
    const operator = OPERATORS.get(one.get('operator'));
    return operator !== undefined && satisfies({ operator, values: one.get('values') }, labels.get(one.get('key')));
  });
}

export function hasLabels(wanted: Labels, labels: Labels): boolean {
  return [...wanted].every(([key, value]) => labels.get(key) === value);
}

export function matchesLabels(selector: Document<typeof LABEL_SELECTOR>, labels: Labels): boolean {
  return hasLabels(selector.get('matchLabels'), labels) && allHold(selector.get('matchExpressions'), labels);
}

/** Any one term is enough, but an empty term matches no Node. */
export function matchesNode(selector: Document<typeof NODE_SELECTOR>, { name, labels }: LabelledNode): boolean {
  return selector
    .get('nodeSelectorTerms')
    .some(
      (term) =>
        (term.has('matchExpressions') || term.has('matchFields')) &&
        allHold(term.get('matchExpressions'), labels) &&
        allHold(term.get('matchFields'), new Map([['metadata.name', name]])),
    );
}
