import type { Encoding } from '../../kube/codec.js';
import type { EventGroup } from './schema.js';
import { WrittenEvent } from './written-event.js';

/** Whose credential delivers an Event. Two pods of one service account are two writers. */
export interface Writer {
  readonly identity: string;
  readonly podUid: string;
}

export const NODE_WRITER: Writer = { identity: '', podUid: '' };

export const isNode = ({ identity }: Writer): boolean => identity === NODE_WRITER.identity;

export const writerKey = ({ identity, podUid }: Writer): string => JSON.stringify([identity, podUid]);

/** One kept Event. */
export interface EventRow extends Writer {
  readonly group: EventGroup;
  readonly encoding: Encoding;
  readonly namespace: string;
  readonly name: string;
  readonly likeness: string;
  /** The outage in which it was first written. */
  readonly outage: number;
  /** In base64. */
  item: string;
  /** Orders Events by their latest write, since the clock may jump. */
  sequence: number;
  /** The latest Event that was merged into this one, and the count before that. Its writer may go on patching it. */
  merged?: { readonly name: string; readonly countBefore: number };
}

export const rowKey = (row: EventRow): string => JSON.stringify([writerKey(row), row.group, row.namespace, row.name]);

export const eventIn = ({ group, encoding, item }: EventRow): WrittenEvent =>
  new WrittenEvent(group, encoding, Buffer.from(item, 'base64'));
