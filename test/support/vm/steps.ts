import { beforeEach } from 'vitest';
import { HOLD_MS, type VmLab } from './vm-lab.js';

/** Makes a file's tests the steps of one scenario: a failure prints the logs, and skips the rest unless it is held. */
export function asSteps(lab: () => VmLab): { readonly broken: boolean } {
  const steps = { broken: false };
  beforeEach(({ skip, onTestFailed }) => {
    skip(steps.broken, 'an earlier step failed');
    onTestFailed(async ({ task }) => {
      console.error(await lab().logTails());
      steps.broken = !(await lab().hold(task.result?.errors?.[0]?.message));
    }, HOLD_MS);
  });
  return steps;
}
