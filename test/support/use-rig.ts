import { onTestFailed, onTestFinished } from 'vitest';
import { type Rig, type RigOptions, startRig } from './rig.js';

/** A rig for the running test, closed when it ends. A failed test prints the end of the hub's log. */
export async function useRig(options?: RigOptions): Promise<Rig> {
  const rig = await startRig(options);
  onTestFailed(() => console.error(rig.hub.output.split('\n').slice(-40).join('\n')));
  onTestFinished(() => rig.close());
  return rig;
}
