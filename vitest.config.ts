import { defineConfig } from 'vitest/config';

const tier = (name: string, timeoutMs: number) => ({
  test: { name, include: [`test/${name}/**/*.test.ts`], testTimeout: timeoutMs, hookTimeout: timeoutMs },
});

export default defineConfig({
  test: {
    // Most tests wait on other processes, so more files than cores can run at once.
    maxWorkers: 3,
    projects: [tier('fast', 60_000), tier('cluster', 180_000), tier('node', 420_000)],
  },
});
