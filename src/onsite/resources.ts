import type { CoreEvent } from '../outbox/events/event.js';
import { ageOf } from './age.js';
import type { ApiObject, NodeObject, PodObject } from './objects.js';
import { hasCondition, summaryOf } from './pod-summary.js';

const NONE = '<none>';

export interface ServedResource {
  readonly kind: string;
  readonly shortName: string;
  readonly namespaced: boolean;
  /** A name that ends in `+` is shown only with `-o wide`. */
  readonly columns: readonly string[];
  cells(object: ApiObject): (string | number)[];
}

function podCells(pod: PodObject): string[] {
  const { metadata, spec, status } = pod;
  const gates = spec.readinessGates ?? [];
  const passed = gates.filter(({ conditionType }) => hasCondition(pod, conditionType));
  return [
    ...[metadata.name, ...summaryOf(pod), ageOf(metadata.creationTimestamp)],
    ...[status?.podIP || NONE, spec.nodeName || NONE, NONE, gates.length ? `${passed.length}/${gates.length}` : NONE],
  ];
}

function nodeCells({ metadata, spec, status }: NodeObject): string[] {
  const ready = status?.conditions?.find(({ type }) => type === 'Ready');
  const state = !ready ? 'Unknown' : ready.status === 'True' ? 'Ready' : 'NotReady';
  const roles = Object.entries(metadata.labels ?? {}).map(([key, value]) =>
    key === 'kubernetes.io/role' ? value : /^node-role\.kubernetes\.io\/(.+)/.exec(key)?.[1],
  );
  const address = (wanted: string): string => status?.addresses?.find(({ type }) => type === wanted)?.address ?? NONE;
  const info = (name: string): string => status?.nodeInfo?.[name] || '<unknown>';
  return [
    ...[metadata.name, spec?.unschedulable ? `${state},SchedulingDisabled` : state],
    ...[[...new Set(roles)].filter(Boolean).sort().join() || NONE, ageOf(metadata.creationTimestamp)],
    ...[info('kubeletVersion'), address('InternalIP'), address('ExternalIP'), info('osImage')],
    ...[`${info('kernelVersion')} (${info('architecture')})`, info('containerRuntimeVersion')],
  ];
}

function eventCells(event: CoreEvent): (string | number)[] {
  const { involvedObject: about, source, series } = event;
  const first = event.firstTimestamp ?? event.eventTime;
  const writer = [source?.component || event.reportingComponent, source?.host || event.reportingInstance];
  return [
    ...[ageOf(series?.lastObservedTime ?? event.lastTimestamp ?? first), event.type ?? '', event.reason ?? ''],
    ...[[about.kind?.toLowerCase(), about.name].filter(Boolean).join('/'), about.fieldPath ?? ''],
    ...[writer.filter(Boolean).join(', '), event.message?.trim() ?? '', ageOf(first)],
    ...[series?.count ?? (event.count || 1), event.metadata.name],
  ];
}

/** What the on-site API serves. All of it is of core/v1. */
export const RESOURCES = {
  pods: {
    ...{ kind: 'Pod', shortName: 'po', namespaced: true, cells: podCells },
    columns: ['Name', 'Ready', 'Status', 'Restarts', 'Age', 'IP+', 'Node+', 'Nominated Node+', 'Readiness Gates+'],
  },
  nodes: {
    ...{ kind: 'Node', shortName: 'no', namespaced: false, cells: nodeCells },
    columns: [
      ...['Name', 'Status', 'Roles', 'Age', 'Version'],
      ...['Internal-IP+', 'External-IP+', 'OS-Image+', 'Kernel-Version+', 'Container-Runtime+'],
    ],
  },
  events: {
    ...{ kind: 'Event', shortName: 'ev', namespaced: true, cells: eventCells },
    columns: [
      ...['Last Seen', 'Type', 'Reason', 'Object', 'Subobject+', 'Source+'],
      ...['Message', 'First Seen+', 'Count+', 'Name+'],
    ],
  },
  namespaces: {
    ...{ kind: 'Namespace', shortName: 'ns', namespaced: false, columns: ['Name'] },
    cells: ({ metadata }) => [metadata.name],
  },
} satisfies Record<string, ServedResource>;

export type ResourceName = keyof typeof RESOURCES;

/** @param includeObject How much of each object its row carries. */
export function tableOf(
  { columns, cells }: ServedResource,
  items: readonly ApiObject[],
  resourceVersion: string | undefined,
  includeObject: string | null,
): object {
  const apiVersion = 'meta.k8s.io/v1';
  const columnDefinitions = columns.map((column) => {
    const name = column.replace('+', '');
    return { name, type: 'string', format: name === 'Name' ? 'name' : '', priority: Number(name !== column) };
  });
  const rows = items.map((item) => {
    const object =
      includeObject === 'Object' ? item : { kind: 'PartialObjectMetadata', apiVersion, metadata: item.metadata };
    return { cells: cells(item), object: includeObject === 'None' ? null : object };
  });
  return { kind: 'Table', apiVersion, metadata: { resourceVersion }, columnDefinitions, rows };
}
