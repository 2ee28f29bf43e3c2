import { fileURLToPath } from 'node:url';

/** An environment in which the hub first loads a file of this folder. */
export const preloading = (file: string) => ({
  NODE_OPTIONS: `--require ${JSON.stringify(fileURLToPath(new URL(file, import.meta.url)))}`,
});
