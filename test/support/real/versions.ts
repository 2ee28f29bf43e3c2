/** Every release of Kubernetes that the tests can run, oldest first. */
export const ALL_VERSIONS = ['1.16', '1.20', '1.25', '1.34', '1.35', '1.36', '1.37'] as const;
export type Version = (typeof ALL_VERSIONS)[number];

export const OLDEST_VERSION: Version = ALL_VERSIONS[0];

/** What a test runs on unless it says otherwise. */
export const MAIN_VERSION: Version = knownVersion(process.env.HOLDFAST_TEST_KUBERNETES || '1.37');

/** What a test runs on when its subject may differ from release to release. */
export const VERSIONS: readonly Version[] = process.env.HOLDFAST_TEST_MATRIX
  ? ALL_VERSIONS
  : [OLDEST_VERSION, MAIN_VERSION];

export const isAtLeast = (version: Version, other: Version) =>
  ALL_VERSIONS.indexOf(version) >= ALL_VERSIONS.indexOf(other);

function knownVersion(text: string): Version {
  const version = ALL_VERSIONS.find((each) => each === text);
  if (!version) throw new Error(`HOLDFAST_TEST_KUBERNETES is "${text}". It must be one of ${ALL_VERSIONS.join(', ')}.`);
  return version;
}
