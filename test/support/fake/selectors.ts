import type { Json, KubeObject } from './objects.js';
import type { Resource } from './resources.js';
import { ApiError } from './status.js';

export type Matcher = (object: KubeObject) => boolean;

/** Beyond name and namespace. Like the real server, this one refuses any other field. */
const SELECTABLE_FIELDS: Record<string, string[]> = {
  pods: ['spec.nodeName', 'spec.restartPolicy', 'spec.serviceAccountName', 'status.phase', 'status.podIP'],
  services: ['spec.clusterIP', 'spec.type'],
  secrets: ['type'],
  events: ['involvedObject.kind', 'involvedObject.name', 'involvedObject.namespace', 'reason', 'type'],
  resourceslices: ['spec.nodeName', 'spec.driver'],
};

const LABEL_TERM = /^(!?)\s*([\w./-]+)(?:\s*(==|!=|=|<|>)\s*([\w.-]*)|\s+(in|notin)\s*\((.*)\))?$/;

function labelMatcher(term: string): Matcher {
  const [, absent, key, comparison, value = '', setOperator, set] = LABEL_TERM.exec(term) ?? [];
  const operator = comparison ?? setOperator;
  if (!key || (absent && operator)) throw new ApiError(400, `unable to parse requirement: ${term}`);
  const values = (set ?? value).split(',').map((each) => each.trim());
  return ({ metadata }) => {
    const held = metadata.labels?.[key];
    if (!operator) return (held === undefined) === !!absent;
    if (operator === '<') return Number(held) < Number(value);
    if (operator === '>') return Number(held) > Number(value);
    return (held !== undefined && values.includes(held)) !== (operator === '!=' || operator === 'notin');
  };
}

function fieldMatcher(resource: Resource, term: string): Matcher {
  const [, field = term, operator, value] = /^(.*?)(==|!=|=)(.*)$/.exec(term) ?? [];
  const known = ['metadata.name', 'metadata.namespace', ...(SELECTABLE_FIELDS[resource.name] ?? [])];
  if (!operator || !known.includes(field)) throw new ApiError(400, `field label not supported: ${field}`);
  return (object) => {
    const held = field.split('.').reduce((parent: Json, name) => parent?.[name], object);
    return (String(held ?? '') === value) !== (operator === '!=');
  };
}

/** What a list or a watch selects. */
export function matcher(
  resource: Resource,
  query: URLSearchParams,
  scope: { namespace?: string; name?: string },
): Matcher {
  const terms = (parameter: string) =>
    (query.get(parameter) ?? '')
      .split(/,(?![^(]*\))/)
      .map((term) => term.trim())
      .filter(Boolean);
  const matchers: Matcher[] = [
    ({ metadata }) => !scope.namespace || metadata.namespace === scope.namespace,
    ({ metadata }) => !scope.name || metadata.name === scope.name,
    ...terms('labelSelector').map(labelMatcher),
    ...terms('fieldSelector').map((term) => fieldMatcher(resource, term)),
  ];
  return (object) => matchers.every((matches) => matches(object));
}
