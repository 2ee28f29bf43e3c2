import type { Program, Setting } from './program.js';

export async function direct({ cluster, serverUrl }: Setting): Promise<Program> {
  return { url: serverUrl, ca: cluster.ca, pid: undefined, start: async () => {}, kill: async () => {} };
}
