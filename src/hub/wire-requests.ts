import type { PendingWrites } from '../proxy/pending-writes.js';
import { RequestCheck } from '../proxy/requests/request-check.js';
import { RequestRecord } from '../proxy/requests/request-record.js';
import { RequestRecorder } from '../proxy/requests/request-recorder.js';
import { RequestReplay, type RequestReplayOptions } from '../proxy/requests/request-replay.js';
import type { WiredHub } from './wire-hub.js';

/** Makes the record of what pods ask of the API, and the part of the verdict that replays it. */
export function wireRequests(
  hub: WiredHub,
  backends: Omit<RequestReplayOptions, 'tokens'>,
  pendingWrites: PendingWrites,
) {
  const { outbox } = backends;
  const { tokens, upstream } = hub;
  const { store, pods } = hub.cache;
  const record = new RequestRecord(store, pods);
  return {
    recorder: new RequestRecorder({ record, tokens, pendingWrites, outbox, online: () => upstream.online }),
    check: new RequestCheck(record, new RequestReplay({ tokens, ...backends })),
  };
}
