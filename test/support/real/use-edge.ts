import { onTestFailed, onTestFinished } from 'vitest';
import { type Edge, startEdge } from './edge.js';

/** An edge node for the running test, closed when it ends. A failed test prints the end of the hub's log. */
export async function useEdge(...options: Parameters<typeof startEdge>): Promise<Edge> {
  const edge = await startEdge(...options);
  onTestFailed(() => console.error(edge.hub.output.split('\n').slice(-20).join('\n')));
  onTestFinished(() => edge.close());
  return edge;
}
