import { afterAll, afterEach, beforeAll } from 'vitest';
import { type Lab, type LabOptions, startLab } from './lab.js';

/** One lab for the enclosing file or `describe`. When a test fails, the ends of its logs are printed. */
export function useLab(options?: LabOptions): () => Lab {
  let lab: Lab | undefined;
  beforeAll(async () => {
    lab = await startLab(options);
  });
  afterEach(({ task }) => {
    if (task.result?.state === 'fail') console.error(lab?.logTails());
  });
  afterAll(() => lab?.stop());
  return () => {
    if (!lab) throw new Error('The lab is there only inside tests and their hooks');
    return lab;
  };
}
