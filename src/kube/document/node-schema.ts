import { message, metadata, repeated, string, time } from './fields.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.

export const CONDITION = {
  type: string(1),
  status: string(2),
  lastHeartbeatTime: time(3),
  lastTransitionTime: time(4),
  reason: string(5),
  message: string(6),
};

export const NODE = { metadata, status: message(3, { conditions: repeated(message(4, CONDITION)) }) };
