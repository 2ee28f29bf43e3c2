import { type Resource, resourceName } from '../kube/scope.js';
import { customWrites } from './custom-writes.js';
import { nodeWrites } from './node-writes.js';
import { podWrites } from './pod-writes.js';
import { ROOM_FOR_NODE_OBJECTS, type WriteKind } from './write.js';

const BUILT_IN = new Map([
  ['nodes', nodeWrites],
  ['pods', podWrites],
]);

export const MAX_TARGETS = ROOM_FOR_NODE_OBJECTS.targets + podWrites.room.targets;

export const kindOf = (resource: Resource): WriteKind => BUILT_IN.get(resourceName(resource)) ?? customWrites;
