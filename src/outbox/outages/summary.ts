import { counted, span, timeText } from '../../base/words.js';
import type { CoreEvent } from '../events/event.js';
import type { OutageReport } from './outage.js';

const MAX_REASON_LENGTH = 500;
// An Event's name must fit in 253 characters with its suffix.
const MAX_NAME_LENGTH = 220;
const CLOCK_SLACK_MS = 60_000;

export function durationText({ durationMs, measuredMs }: OutageReport): string {
  const differ = durationMs - measuredMs > CLOCK_SLACK_MS && span(durationMs) !== span(measuredMs);
  return differ ? `${span(durationMs)} by the node's clock (the hub ran for ${span(measuredMs)})` : span(durationMs);
}

export const reasonText = ({ reason, lastReason }: OutageReport): string =>
  lastReason === reason ? reason : `${reason}; later, ${lastReason}`;

export const droppedEvents = ({ events }: OutageReport): number =>
  Object.values(events.dropped).reduce((sum, count) => sum + count, 0);

export const unlistedRestarts = ({ restarted }: OutageReport): number =>
  restarted.pods.reduce((rest, pod) => rest - pod.restarts, restarted.restarts);

/** Many can read a Node's Events who may not read its pods, so this names none. */
function messageOf(outage: OutageReport): string {
  const { startedAtMs, cuts, reboots, restarted, unanswered, events, writes } = outage;
  const from = `from ${timeText(startedAtMs)}${cuts > 1 ? `, in ${cuts} cuts` : ''}`;
  const pods = `${unlistedRestarts(outage) > 0 ? 'more than ' : ''}${counted(restarted.pods.length, 'pod')}`;
  const meanwhile = [
    counted(reboots, 'reboot'),
    `${counted(restarted.restarts, 'container restart')} in ${pods}`,
    `${counted(unanswered.count, 'request')} not answered`,
  ];
  return [
    `The API server was out of reach for ${durationText(outage)} ${from}: ${reasonText(outage).slice(0, MAX_REASON_LENGTH)}.`,
    `${meanwhile.join(', ')}.`,
    `Events: ${events.delivered} delivered, ${events.waiting} waiting, ${droppedEvents(outage)} dropped.`,
    ...(writes.delivered + writes.dropped > 0
      ? [`Other writes: ${writes.delivered} delivered, ${writes.dropped} dropped.`]
      : []),
    'Run "holdfast outages" on the node for details.',
  ].join(' ');
}

/** The Event on the Node for an outage that has ended. Its name is the same each time. */
export function summaryEvent(node: string, outage: OutageReport, endedAtMs: number): CoreEvent & { message: string } {
  const name = `${node.slice(0, MAX_NAME_LENGTH)}.outage-${outage.id}-${Math.abs(outage.startedAtMs).toString(16)}`;
  return {
    apiVersion: 'v1',
    kind: 'Event',
    metadata: { name, namespace: 'default' },
    // kubelet too gives the name as the uid, and `kubectl describe node` looks for that.
    involvedObject: { apiVersion: 'v1', kind: 'Node', name: node, uid: node },
    type: 'Normal',
    reason: 'OutageEnded',
    message: messageOf(outage),
    source: { component: 'holdfast', host: node },
    firstTimestamp: timeText(endedAtMs),
    lastTimestamp: timeText(endedAtMs),
    count: outage.cuts,
  };
}
