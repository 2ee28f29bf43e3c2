export interface ServerVersion {
  readonly major: number;
  readonly minor: number;
}

/**
 * Reads `gitVersion` of `/version`, such as `v1.28.3+k3s1`. That reply's own `major` and `minor` are not used:
 * vendors write `28+` there, and some builds nothing. A build without version information says `v0.0.0`.
 */
export function parseServerVersion(gitVersion: string): ServerVersion | undefined {
  const match = /^v?([1-9]\d*)\.(\d+)(?:$|[.+-])/.exec(gitVersion);
  return match ? { major: Number(match[1]), minor: Number(match[2]) } : undefined;
}

export function isBefore(version: ServerVersion, other: ServerVersion): boolean {
  return version.major === other.major ? version.minor < other.minor : version.major < other.major;
}
