/** On a hub's own Node: the neighbours that the cloud has lost, and that are gone from the LAN too. */
export const TESTIMONY_ANNOTATION = 'holdfast/site-gone';

/** A Node's Ready condition. Its `lastTransitionTime` serves as the name of one spell, and is compared with no clock. */
export interface Readiness {
  readonly status: string;
  readonly since: string;
}

/** A word is about one outage of that node, and from one spell in which the witness was Ready. It ends with either. */
export interface Testimony {
  readonly readySince: string;
  /** By name, since when the cloud has not heard from it. */
  readonly gone: Readonly<Record<string, string>>;
}

/** Any node can write anything here, so what makes no sense names nobody. */
export function saysGone(text: string | undefined, witness: Readiness, name: string, node: Readiness): boolean {
  try {
    const { readySince, gone } = JSON.parse(text ?? '') as Testimony;
    return readySince === witness.since && gone[name] === node.since;
  } catch {
    return false;
  }
}
