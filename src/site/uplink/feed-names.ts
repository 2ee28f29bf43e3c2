import type { ViewKey } from '../../cache/store/view-rows.js';
import { resourceName, sameScope, wholeResource } from '../../kube/scope.js';

export const FEED_PATH = '/feed';
export const FEED_HEADER = 'holdfast-feed';
/** The list or watch, as it would be asked of the API server. */
export const URL_HEADER = 'holdfast-url';

// No flag adds to these, so that no mistake in one can put a Secret on the LAN.
const SHAREABLE = ['services', 'endpointslices.discovery.k8s.io'];

/** What neighbours call a feed. Undefined for one that must not be shared. */
export function sharedName({ scope, representation: { encoding, form, trimmed } }: ViewKey): string | undefined {
  const resource = resourceName(scope);
  if (!SHAREABLE.includes(resource) || !sameScope(scope, wholeResource(scope))) return undefined;
  return `${resource}/${scope.version}/${encoding}/${form}${trimmed ? '/trimmed' : ''}`;
}
