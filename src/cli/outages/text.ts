import type { DrillReport } from '../../admin/drill.js';
import { counted, timeText } from '../../base/words.js';
import type { OutageReport } from '../../outbox/outages/outage.js';
import { droppedEvents, durationText, reasonText, unlistedRestarts } from '../../outbox/outages/summary.js';
import { table } from '../terminal.js';

/** One paragraph for each outage. */
export function outagesText(outages: readonly OutageReport[]): string {
  return outages.map((outage) => table(rowsOf(outage))).join('\n') || 'No outage has been recorded.\n';
}

/** kubelet's own requests are left out: its leases and reports fail in every outage, and it copes. */
export function failuresIn({ unready, outage }: DrillReport): string[] {
  const restarts = outage?.restarted.restarts ?? 0;
  const ofNode = outage?.unanswered.kinds.reduce((sum, kind) => sum + (kind.ofNode ? kind.count : 0), 0) ?? 0;
  const ofPods = (outage?.unanswered.count ?? 0) - ofNode;
  return [
    ...unready.map((pod) => `${pod} stopped being ready`),
    ...(restarts > 0 ? [counted(restarts, 'container restart')] : []),
    ...(ofPods > 0 ? [`${counted(ofPods, 'request')} of pods not answered`] : []),
  ];
}

export function drillText(report: DrillReport): string {
  const failures = failuresIn(report);
  const result = failures.length > 0 ? under('What failed:', failures) : [['What failed:', 'nothing that a pod needs']];
  return table([...(report.outage ? rowsOf(report.outage) : []), ...result]);
}

const under = (head: string, lines: readonly string[]): string[][] => lines.map((line, at) => [at ? '' : head, line]);

function rowsOf(outage: OutageReport): string[][] {
  const { id, startedAtMs, endedAtMs, cuts, reboots, events, writes } = outage;
  const until = endedAtMs === undefined ? 'now' : timeText(endedAtMs);
  const causes = Object.entries(events.dropped).map(([fate, count]) => `${count} ${fate}`);
  const dropped = `${droppedEvents(outage)} dropped${causes.length > 0 ? ` (${causes.join(', ')})` : ''}`;
  return [
    [`Outage ${id}:`, `${timeText(startedAtMs)} until ${until}`],
    ['Down for:', `${durationText(outage)}${cuts > 1 ? `, in ${cuts} cuts` : ''}`],
    ['Why:', reasonText(outage)],
    ['Reboots:', `${reboots}`],
    ...under('Restarted:', restartLines(outage)),
    ...under('Unanswered:', requestLines(outage)),
    ['Events:', `${events.delivered} delivered, ${events.waiting} waiting, ${dropped}`],
    ['Other writes:', `${writes.delivered} delivered, ${writes.dropped} dropped`],
  ];
}

function restartLines(outage: OutageReport): string[] {
  const { restarts, pods } = outage.restarted;
  const lines = pods
    .toSorted((a, b) => b.restarts - a.restarts)
    .map((pod) => `${pod.namespace}/${pod.name}, ${counted(pod.restarts, 'time')}`);
  const others = unlistedRestarts(outage);
  return restarts === 0 ? ['no pod'] : [...lines, ...(others > 0 ? [`other pods, ${counted(others, 'time')}`] : [])];
}

function requestLines({ unanswered: { count, kinds } }: OutageReport): string[] {
  const lines = kinds
    .toSorted((a, b) => b.count - a.count)
    .map(
      (kind) => `${kind.count} from ${kind.client || 'no User-Agent'}: ${kind.verb} ${kind.resource} (${kind.reason})`,
    );
  const others = kinds.reduce((rest, kind) => rest - kind.count, count);
  return [counted(count, 'request'), ...lines, ...(others > 0 ? [`${others} of other kinds`] : [])];
}
