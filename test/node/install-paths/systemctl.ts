import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, lstatSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { readText, UnitFile } from '../../../src/base/unit-file.js';
import { dropInsOf } from '../../../src/install/settings.js';
import { eventually } from '../../support/eventually.js';
import { type Machine, SYSTEM_PATH } from '../../support/lab/machine.js';
import type { Service } from '../../support/lab/service.js';

export const UNITS = '/etc/systemd/system';
/** The stand-in comes before any systemctl of this machine's. */
export const PATH = `PATH=/usr/local/bin:${SYSTEM_PATH}`;
const GUARD = 'holdfast-undo.service';
const SOCKET = 'holdfast.socket';

const client = (socketPath: string) => `#!${process.execPath}
require('node:http').request({ socketPath: '${socketPath}', method: 'POST' }, (reply) => {
  process.exitCode = reply.statusCode === 200 ? 0 : 1;
  reply.pipe(process.exitCode ? process.stderr : process.stdout);
}).end(JSON.stringify(process.argv.slice(2)));
`;
// Binds in the machine's network, and hands the socket to this process.
const BIND = `const [host, port] = process.argv[1].split(':');
process.send('bound', require('node:net')._createServerHandle(host, Number(port), 4), () => process.disconnect());`;
const AS_MAIN_PROCESS = 'echo $$ >"$0"; LISTEN_PID=$$ exec "$@"';

/** Stands in for systemd, which the lab lacks: it runs the lab's services as the unit files on the machine say. */
export class Systemctl {
  readonly #loaded = new Map<string, UnitFile>();
  #sockets: { fd: number; close(done: () => void): void }[] = [];
  #guard?: ChildProcess;

  constructor(
    private readonly machine: Machine,
    private readonly services: Record<string, Service>,
  ) {}

  /** Gives the text of a `systemctl` for the machine, which asks this process. */
  async listen(dir: string): Promise<string> {
    const server = createServer(async (request, response) => {
      const args = (await json(request)) as string[];
      await this.#run(args).then(
        (output) => response.end(output),
        (error) => response.writeHead(500).end(error.message),
      );
    });
    const path = join(dir, 'systemctl.sock');
    await once(server.listen(path).unref(), 'listening');
    return client(path);
  }

  async #run([verb, ...args]: string[]): Promise<string | undefined> {
    if (verb === 'daemon-reload') this.#loaded.clear();
    if (verb === 'show') return this.#show(args[1]);
    if (!/^(daemon-reload|reset-failed|start|stop|(try-)?restart|enable|disable)$/.test(verb)) {
      throw new Error(`The stand-in for systemctl does not know "${verb}"`);
    }
    const action = args.includes('--now') ? { enable: 'start', disable: 'stop' }[verb] : verb;
    for (const name of args
      .filter((arg) => arg !== '--now')
      .map((arg) => (arg.includes('.') ? arg : `${arg}.service`))) {
      if (verb === 'enable') await this.machine.run(['ln', '-sf', `${UNITS}/${name}`, this.#link(name)]);
      if (verb === 'disable') await this.machine.run(['rm', '-f', this.#link(name)]);
      if (action === 'try-restart' && !this.#runs(name)) continue;
      if (/stop|restart/.test(action)) await this.#stop(name);
      if (/start/.test(action) && !this.#runs(name)) await this.#start(name);
    }
  }

  #at = (path: string) => `/proc/${this.machine.pid}/root${path}`;
  #link = (name: string) => `${UNITS}/multi-user.target.wants/${name}`;

  #paths(name: string): string[] {
    const unit = this.#at(`${UNITS}/${name}`);
    return existsSync(unit) ? [unit, ...dropInsOf(unit)].map((path) => path.replace(this.#at(''), '')) : [];
  }

  #show(name: string): string {
    const [fragment = '', ...dropIns] = this.#paths(name);
    const enabled = lstatSync(this.#at(this.#link(name)), { throwIfNoEntry: false });
    return `ActiveState=${this.#runs(name) ? 'active' : 'inactive'}\nUnitFileState=${enabled ? 'enabled' : 'disabled'}
FragmentPath=${fragment}\nDropInPaths=${dropIns.join(' ')}\n`;
  }

  #runs(name: string): boolean {
    if (name === GUARD) return this.#guard?.exitCode === null && this.#guard.signalCode === null;
    return name === SOCKET ? this.#sockets.length > 0 : (this.services[name]?.enabled ?? false);
  }

  /** A unit that has been read stays as it was until `daemon-reload`. */
  #load(name: string): UnitFile {
    if (!this.#loaded.has(name) && this.#paths(name).length === 0) throw new Error(`Unit ${name} not found.`);
    const read = (path: string) => readText(this.#at(path))?.replaceAll('%t', '/run');
    return this.#loaded.set(name, this.#loaded.get(name) ?? new UnitFile(this.#paths(name), read)).get(name);
  }

  async #start(name: string): Promise<void> {
    const unit = this.#load(name);
    if (name === SOCKET) return this.#bind(unit.all('ListenStream'));
    const [command] = this.#commands(unit, 'ExecStart');
    if (name === GUARD) {
      this.#guard = this.machine.spawn(command, ['ignore', 'ignore', 'inherit']);
      return;
    }
    const hasSocket = unit.all('Wants').includes(SOCKET);
    if (hasSocket && !this.#runs(SOCKET)) await this.#start(SOCKET);
    const pidFile = `/run/${name}.pid`;
    const mode = unit.all('StateDirectoryMode').at(-1) ?? '0755';
    const setUp = [
      ...unit.all('StateDirectory').map((folder) => `install -d -m ${mode} /var/lib/${folder}`),
      ...unit.all('RuntimeDirectory').map((folder) => `rm -rf /run/${folder}; mkdir /run/${folder}`),
    ];
    await this.machine.run(['sh', '-ec', [`rm -f ${pidFile}`, ...setUp].join('\n')]);
    for (const before of this.#commands(unit, 'ExecStartPre')) await this.machine.run(before);

    const service = this.services[name];
    service.inherited = hasSocket ? this.#sockets.map(({ fd }) => fd) : [];
    service.command = () => [
      'env',
      `LISTEN_FDS=${service.inherited.length}`,
      'sh',
      '-c',
      AS_MAIN_PROCESS,
      pidFile,
      ...command,
    ];
    service.start();
    const pid = await eventually(() => readText(this.#at(pidFile))?.trim() || false);
    for (const after of this.#commands(unit, 'ExecStartPost')) {
      await this.machine.run(['env', `MAINPID=${pid}`, ...after], { timeoutMs: 300_000 });
    }
  }

  async #bind(addresses: string[]): Promise<void> {
    for (const address of addresses) {
      const command = ['env', 'NODE_CHANNEL_FD=3', process.execPath, '-e', BIND, address];
      const child = this.machine.spawn(command, ['ignore', 'ignore', 'inherit', 'ipc']);
      const [[, handle]] = await Promise.all([once(child, 'message'), once(child, 'exit')]);
      this.#sockets.push(handle);
    }
  }

  async #stop(name: string): Promise<void> {
    if (!this.#runs(name)) return;
    if (name === GUARD) return this.machine.signal(this.#guard, 'SIGTERM');
    if (name === SOCKET) {
      await this.#stop('holdfast.service');
      for (const socket of this.#sockets.splice(0)) await new Promise<void>((closed) => socket.close(closed));
      return;
    }
    await this.services[name].stop();
    const unit = this.#paths(name).length > 0 ? this.#load(name) : undefined;
    for (const command of unit ? this.#commands(unit, 'ExecStopPost') : []) await this.machine.run(command);
  }

  /** The prefix "-" is not honoured, so that a command that fails also fails the test. */
  #commands(unit: UnitFile, key: string): string[][] {
    const confined = unit.all('NoNewPrivileges').includes('yes') && unit.all('CapabilityBoundingSet').length === 0;
    const sandbox = confined ? ['setpriv', '--no-new-privs', '--bounding-set=-all', '--inh-caps=-all'] : [];
    const variables = Object.entries(unit.variables).map(([name, value]) => `${name}=${value}`);
    return unit
      .all(key)
      .map((line) => [
        ...(/^-?\+/.test(line) ? [] : sandbox),
        'env',
        PATH,
        ...variables,
        ...unit.expand(line.replace(/^[-+]+/, '')),
      ]);
  }
}
