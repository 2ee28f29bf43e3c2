// What the two encodings spell alike.
import { type EventType, type TypeMeta, WireError } from './codec.js';

export const STATUS_TYPE: TypeMeta = { apiVersion: 'v1', kind: 'Status' };

/** The annotation on the bookmark that closes a streaming list. */
export const INITIAL_EVENTS_END = 'k8s.io/initial-events-end';

export interface StatusSummary {
  readonly code: number;
  readonly reason: string;
  readonly message: string;
  /** The `reason` of each of `details.causes`. */
  readonly causes: string[];
}

const EVENT_TYPES: readonly EventType[] = ['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR'];

export function eventType(text: string): EventType {
  const type = EVENT_TYPES.find((known) => known === text);
  if (!type) throw new WireError('MALFORMED', 'a watch event has no known type');
  return type;
}
