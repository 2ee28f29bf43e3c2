import { type Resource, resourceName } from '../kube/scope.js';
import { customWrites } from './custom-writes.js';
import { nodeWrites } from './node-writes.js';
import type { WriteKind } from './write.js';

export const kindOf = (resource: Resource): WriteKind =>
  resourceName(resource) === 'nodes' ? nodeWrites : customWrites;
