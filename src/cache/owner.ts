import { type Holder, THE_NODE } from '../base/budget.js';

/** Who the node is. Both can change, or arrive late, with its credential. */
export interface NodeIdentity {
  readonly identity: string | undefined;
  readonly name: string | undefined;
}

/** The hub's own feeds use the node's credential but views of their own, which no client's list can disturb. */
export const feedIdentity = (node: NodeIdentity): string => `feed:${node.identity}`;

const TARGET = /\/as:[\w-]{16}$/;

/** What a caller reads as someone else is neither its own nor that other's. `target` is a `shortId`. */
export const actingAs = (identity: string, target: string | undefined): string =>
  target ? `${identity}/as:${target}` : identity;

/** The identity that authenticated, whoever it was acting as. */
export const callerOf = (identity: string): string => identity.replace(TARGET, '');

/** Whose share of a budget an identity's data counts against. It goes by form, as the credential may come late. */
export const holderOf = (identity: string): Holder => (/^(node|feed):/.test(identity) ? THE_NODE : callerOf(identity));
