import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These are the slowest of their tiers, and mostly wait. Started last, they would leave the cores idle. */
const LONG =
  /\/(node\/(pods|mending|reboot|site|verdict|fleet|install-paths)|disk\/kills|disk\/opening|fast\/scenarios)\.test\.ts$/;

class LongFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const sorted = await super.sort(files);
    return sorted.sort((a, b) => Number(LONG.test(b.moduleId)) - Number(LONG.test(a.moduleId)));
  }
}

// A tier's global setup runs only when one of its files does.
const tier = (name: string, timeoutMs: number, globalSetup: string[] = []) => ({
  test: { name, include: [`test/${name}/**/*.test.ts`], testTimeout: timeoutMs, hookTimeout: timeoutMs, globalSetup },
});

export default defineConfig({
  test: {
    // Most tests wait on other processes, so more files than cores can run at once.
    maxWorkers: 3,
    sequence: { sequencer: LongFirst },
    projects: [
      tier('fast', 60_000),
      tier('long', 180_000),
      tier('cluster', 420_000, ['test/support/real/global-setup.ts']),
      tier('install', 900_000),
      tier('node', 420_000, ['test/support/lab/global-setup.ts']),
      tier('vm', 3_600_000, ['test/support/vm/global-setup.ts']),
    ],
  },
});
