const DECIMAL = /^[1-9]\d*$/;

/** False for "" and "0", which mean "any", and for the opaque versions of some aggregated APIs. */
export function isExplicitVersion(version: string): boolean {
  return DECIMAL.test(version);
}

/** Without the leading zeros by which the hub marks an object that it has edited. */
export function plainVersion(version: string): string {
  return version.replace(/^0+(?=[1-9]\d*$)/, '');
}

/** Versions pass 2^53, so they are ordered as decimal text and never become numbers. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}

export function newest(a: string, b: string): string {
  return isNewer(a, b) ? a : b;
}

/** Empty if it names no version, as in the replies of some aggregated APIs. */
export const explicitVersionOf = ({ resourceVersion }: { readonly resourceVersion: string }): string =>
  isExplicitVersion(resourceVersion) ? resourceVersion : '';
