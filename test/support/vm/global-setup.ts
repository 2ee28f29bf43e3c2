import { SYSTEM_PATH } from '../lab/machine.js';
import { run } from '../real/processes.js';
import { vmScript } from './disk.js';

export default async function setup() {
  await run('bash', [vmScript('install-packages')], { env: { PATH: SYSTEM_PATH }, timeoutMs: 900_000 });
}
