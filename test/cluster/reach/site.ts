import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import type { Server, Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { NO_PROXIES } from '../../support/hub.js';
import { Daemon, run } from '../../support/real/processes.js';

/** The API server's certificate has this address and this name. */
export const [API_IP, API_NAME] = ['10.96.0.1', 'kubernetes.default.svc'];
/** Proxies listen here, and connect from here. */
export const PROXY_IP = '10.96.0.2';
/** A TCP handshake with this address takes 400 ms or more. */
const FAR_IP = '10.96.0.3';

const HOSTS = `127.0.0.1 localhost
${API_IP} ${API_NAME}
${PROXY_IP} proxy.test
${FAR_IP} far.test
2001:db8::1 far.test
10.96.0.9 several.test
${API_IP} several.test
fd00::dead several.test
`;

// Packets for fd00::dead are dropped, and 2001:db8::1 and 10.96.0.9 have no route. The token bucket holds one SYN of 74 bytes, so its
// answer must wait. netem would be plainer, but not every kernel has it.
const SET_UP = `
for file in hosts resolv.conf nsswitch.conf; do mount --bind "$0/$file" "/etc/$file"; done
ip link set lo up
for last in 1 2 3; do ip address add 10.96.0.$last/32 dev lo; done
ip address add fd00::1/128 dev lo
ip route add fd00::dead/128 dev lo
tc qdisc add dev lo root handle 1: htb
tc class add dev lo parent 1: classid 1:1 htb rate 1mbit
tc qdisc add dev lo parent 1:1 tbf rate 1400bit burst 80 limit 4000
tc filter add dev lo parent 1: protocol ip u32 match ip dst ${FAR_IP} match u8 0x02 0x02 at 33 flowid 1:1
exec "$@"`;

export type Site = Awaited<ReturnType<typeof startSite>>;

export function splice(one: Duplex, other: Duplex): void {
  one.on('error', () => other.destroy()).pipe(other);
  other.on('error', () => one.destroy()).pipe(one);
}

/**
 * A network with no way out, and with its own names and no DNS server. Loopback would not do, since HTTPS_PROXY never
 * applies to it. Programs run inside, and the test serves its addresses from outside.
 */
export async function startSite() {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-site-'));
  await writeFile(join(dir, 'hosts'), HOSTS);
  await writeFile(join(dir, 'resolv.conf'), 'nameserver 127.0.0.1\n');
  await writeFile(join(dir, 'nsswitch.conf'), 'hosts: files dns\n');
  const script = fileURLToPath(new URL('site-agent.mjs', import.meta.url));
  const agent = spawn(
    'unshare',
    ['--map-root-user', '--net', '--mount', 'sh', '-ec', SET_UP, dir, process.execPath, script],
    {
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
    },
  );
  const answers = new EventEmitter();
  agent.on('message', ({ id, error }, handle) => answers.emit(id, error, handle));
  agent.on('exit', (code) => answers.emit('ready', `could not make the site's namespaces: exit code ${code}`));
  const answer = async (id: string) => {
    const [error, handle] = await once(answers, id);
    if (error) throw new Error(error);
    return handle;
  };
  await answer('ready');
  let questions = 0;
  const ask = (verb: string, host: string, port: number) => {
    agent.send({ id: `${++questions}`, verb, host, port });
    return answer(`${questions}`);
  };
  const enter = ['nsenter', `--target=${agent.pid}`, '--user', '--net', '--mount', '--preserve-credentials'];
  const connect = (host: string, port: number): Promise<Socket> => ask('connect', host, port);
  const closers: (() => unknown)[] = [];

  return {
    ...{ dir, enter, connect },

    /** Gives the port. */
    async listen(port: number, handle: (socket: Socket) => unknown): Promise<number> {
      const server: Server = await ask('listen', '0.0.0.0', port);
      server.on('connection', (socket) => {
        closers.push(() => socket.destroy());
        handle(socket.on('error', () => {}));
      });
      closers.push(() => server.close());
      return server.address().port;
    },

    run: (command: string[], env = {}) =>
      run(enter[0], [...enter.slice(1), ...command], { env: { ...NO_PROXIES, HOME: dir, ...env } }),

    async startProxy(command: string[], port: number): Promise<void> {
      const isReady = async () => (await connect(PROXY_IP, port)).destroy();
      const daemon = new Daemon([...enter, ...command], join(dir, `${port}.log`), isReady);
      closers.push(() => daemon.stop());
      await daemon.start();
    },

    async close(): Promise<void> {
      await Promise.all(closers.map((close) => close()));
      agent.kill();
      await rm(dir, { recursive: true, force: true });
    },
  };
}
