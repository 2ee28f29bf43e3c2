import type { Member } from './member.js';
import type { Statement } from './statement.js';

/** `awaited` is a neighbour that this hub has known of for too short a time to call it silent. */
export const STATES = ['up', 'awaited', 'silent', 'cut-off'] as const;
export type NeighbourState = (typeof STATES)[number];

/** Another node of the pool that has published a key. */
export interface Neighbour {
  readonly name: string;
  readonly member: Member;
  readonly state: NeighbourState;
  /** Seconds since it was last heard, or else since this hub first knew of it. */
  readonly quietSeconds: number;
  /** Where it last proved who it is. */
  readonly address: string | undefined;
  /** The last, also when it has gone silent since, but not once it is cut off. It is well formed, but need not be true. */
  readonly statement: Statement | undefined;
  /** Why it is cut off. */
  readonly reason: string | undefined;
  readonly cutOffs: number;
}

/** An ordered connection to a neighbour that has proved who it is. */
export interface Line {
  readonly address: string;
  /** Of a line that this hub accepted: its place in the order in which connections to this hub began. */
  readonly serial?: number | undefined;
  send(message: string): void;
  close(): void;
}

/** Takes what happens on a line. */
export interface LineListener {
  message(text: string): void;
  closed(): void;
}

/** The LAN, or a model of it. Neither call waits or throws. */
export interface Transport {
  /** If that neighbour answers there, the line goes to `Site.attach`: here at once, and there with its first message. */
  dial(name: string, address: string): void;
  /** Has `Site.sighted` called on every hub of the LAN, and on those at these addresses. */
  announce(addresses: readonly string[]): void;
}
