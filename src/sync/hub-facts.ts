export const BOOT_CONDITION = 'OfflineBootReady';

/**
 * What a hub says of itself, at the end of its Node condition's message. Unlike an annotation, that goes when the
 * condition is removed, or rewritten by an older release, so it is never left behind to mislead.
 */
export interface HubFacts {
  readonly version?: string | undefined;
  /** Until when the node can rejoin by itself. Unset for a credential that has no known end. */
  readonly rejoinUntilMs?: number | undefined;
}

const FACTS = / \(holdfast ([^\s,]+)(?:, can rejoin until (\S+))?\)$/;

export function withFacts(message: string, { version, rejoinUntilMs }: HubFacts): string {
  const until = rejoinUntilMs ? `, can rejoin until ${new Date(rejoinUntilMs).toISOString().replace(/\.\d+/, '')}` : '';
  return `${message} (holdfast ${version}${until})`;
}

export function splitFacts(text: string): HubFacts & { readonly message: string } {
  const [, version, until = ''] = FACTS.exec(text) ?? [];
  return { message: text.replace(FACTS, ''), version, rejoinUntilMs: Date.parse(until) || undefined };
}
