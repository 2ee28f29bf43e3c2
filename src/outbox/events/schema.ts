import { int, message, microTime, spelled, string, time } from '../../kube/document/fields.js';

// Field numbers are those of generated.proto in k8s.io/api/core/v1 and k8s.io/api/events/v1.

const METADATA = { name: string(1), generateName: string(2), namespace: string(3), resourceVersion: string(6) };
const SOURCE = { component: string(1), host: string(2) };
const SERIES = { count: int(1), lastObservedTime: microTime(2) };
const REFERENCE = {
  kind: string(1),
  namespace: string(2),
  name: string(3),
  uid: string(4),
  apiVersion: string(5),
  resourceVersion: string(6),
  fieldPath: string(7),
};

const CORE = {
  metadata: message(1, METADATA),
  involvedObject: message(2, REFERENCE),
  reason: string(3),
  message: string(4),
  source: message(5, SOURCE),
  firstTimestamp: time(6),
  lastTimestamp: time(7),
  count: int(8),
  type: string(9),
  eventTime: microTime(10),
  series: message(11, SERIES),
  action: string(12),
  related: message(13, REFERENCE),
  reportingComponent: string(14),
  reportingInstance: string(15),
};

export type EventSchema = typeof CORE;

const EVENTS_API: EventSchema = {
  metadata: message(1, METADATA),
  eventTime: microTime(2),
  series: message(3, SERIES),
  reportingComponent: spelled('reportingController', string(4)),
  reportingInstance: string(5),
  action: string(6),
  reason: string(7),
  involvedObject: spelled('regarding', message(8, REFERENCE)),
  related: message(9, REFERENCE),
  message: spelled('note', string(10)),
  type: string(11),
  source: spelled('deprecatedSource', message(12, SOURCE)),
  firstTimestamp: spelled('deprecatedFirstTimestamp', time(13)),
  lastTimestamp: spelled('deprecatedLastTimestamp', time(14)),
  count: spelled('deprecatedCount', int(15)),
};

/** The two APIs through which the same Events are written, by group. Both go by the field names of core/v1 here. */
export const EVENT_APIS = {
  '': { apiVersion: 'v1', schema: CORE, repeats: ['count', 'lastTimestamp', 'message', 'series'] },
  // This API lets nothing else of an Event change.
  'events.k8s.io': { apiVersion: 'events.k8s.io/v1', schema: EVENTS_API, repeats: ['series'] },
} as const;

export type EventGroup = keyof typeof EVENT_APIS;
