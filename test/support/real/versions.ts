/** Every release of Kubernetes that the tests can run, oldest first. */
export const ALL_VERSIONS = ['1.16', '1.20', '1.25', '1.34', '1.35', '1.36', '1.37'] as const;
export type Version = (typeof ALL_VERSIONS)[number];

export const OLDEST_VERSION: Version = '1.16';

/** What a test runs on unless it says otherwise. */
export const MAIN_VERSION: Version = '1.34';

export const VERSIONS: readonly Version[] = ['1.16', '1.20', '1.25', '1.34'];
