import type { Encoding, TypedItem } from './codec.js';
import { Document } from './document/document.js';
import { int, message, repeated, string, time } from './document/fields.js';

// Field numbers are those of k8s.io/apimachinery/pkg/apis/meta/v1/generated.proto.
const DELETE_OPTIONS = { dryRun: repeated(string(5)) };
const DELETION = {
  metadata: message(1, {
    deletionTimestamp: time(9),
    deletionGracePeriodSeconds: int(10),
    finalizers: repeated(string(14)),
  }),
};

/** `kubectl delete --dry-run=server` says so in the body, and not in the URL. */
export function isDryRun(encoding: Encoding, deleteOptions: Buffer): boolean {
  return new Document(DELETE_OPTIONS, encoding, deleteOptions).get('dryRun').length > 0;
}

export function isTerminating(encoding: Encoding, item: Buffer): boolean {
  return new Document(DELETION, encoding, item).get('metadata').get('deletionTimestamp') !== '';
}

/** Whether the reply to a delete shows an object that still exists, held up by a finalizer or a grace period. */
export function outlivesDelete(encoding: Encoding, { type, item }: TypedItem): boolean {
  if (type.kind === 'Status' || !isTerminating(encoding, item)) return false;
  const meta = new Document(DELETION, encoding, item).get('metadata');
  // A Namespace keeps its finalizers in its spec, and always waits for its controller.
  return meta.get('finalizers').length > 0 || meta.get('deletionGracePeriodSeconds') > 0 || type.kind === 'Namespace';
}
