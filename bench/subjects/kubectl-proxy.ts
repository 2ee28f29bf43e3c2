import { reservePort } from '../../test/support/ports.js';
import { Daemon } from '../../test/support/real/processes.js';
import { program } from '../../test/support/real/programs.js';
import type { Program, Setting } from './program.js';

export async function kubectlProxy({ cluster, nodeKeys, serverUrl, logFile }: Setting): Promise<Program> {
  const port = await reservePort();
  const url = `http://127.0.0.1:${port}`;
  const kubeconfig = await cluster.kubeconfig(nodeKeys, serverUrl);
  const daemon = new Daemon(
    [await program('kubectl', cluster.version), 'proxy', `--kubeconfig=${kubeconfig}`, `--port=${port}`],
    logFile,
    async () => (await fetch(`${url}/readyz`)).ok,
  );
  return {
    url,
    ca: '',
    get pid() {
      return daemon.pid;
    },
    start: () => daemon.start(),
    kill: () => daemon.stop(),
  };
}
