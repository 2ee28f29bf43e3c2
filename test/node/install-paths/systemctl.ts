import { parseEnv } from 'node:util';
import type { Machine } from '../../support/lab/machine.js';
import type { Service } from '../../support/lab/service.js';

export const UNITS = '/etc/systemd/system';

/** A unit's settings with those of its drop-ins, in the order of reading. */
class Unit {
  constructor(private readonly text: string) {}

  has(line: string): boolean {
    return this.text.split('\n').includes(line);
  }

  all(key: string): string[] {
    return Array.from(this.text.matchAll(new RegExp(`^${key}=(.*)$`, 'gm')), (match) => match[1] ?? '');
  }
}

const wordsOf = (line: string) => Array.from(line.matchAll(/"([^"]*)"|\S+/g), (match) => match[1] ?? match[0]);

/** As in systemd, `${NAME}` stays one word and `$NAME` is split. */
const expand = (line: string, env: NodeJS.Dict<string>) =>
  wordsOf(line).flatMap((word) =>
    /^\$\w+$/.test(word)
      ? wordsOf(env[word.slice(1)] ?? '')
      : word.replace(/\$\{(\w+)\}/g, (_, name) => env[name] ?? ''),
  );

/** Stands in for systemd, which the lab lacks: it runs the lab's services as the unit files on the machine say. */
export class Systemctl {
  readonly #loaded = new Map<string, Unit>();

  constructor(
    private readonly machine: Machine,
    private readonly services: Record<string, Service>,
  ) {}

  async run(args: string): Promise<void> {
    if (args === 'daemon-reload') return this.#loaded.clear();
    const [, verb, names] = /^(start|stop|restart|enable --now|disable --now) (.+)$/.exec(args) ?? [];
    if (!verb || !names) throw new Error(`The stand-in for systemctl does not know "${args}"`);
    for (const name of names.split(' ')) {
      const service = this.services[name];
      if (!service) throw new Error(`The lab has no service named ${name}`);
      const unit = await this.load(name);
      if (/stop|restart|disable/.test(verb)) await this.#stop(service, unit);
      if (/start|enable/.test(verb)) await this.#start(service, unit);
    }
  }

  /** A unit that has been read stays as it was until `daemon-reload`. */
  async load(name: string): Promise<Unit> {
    const read = 'cat "$1" && for file in "$1".d/*.conf; do [ ! -e "$file" ] || cat "$file"; done';
    const unit =
      this.#loaded.get(name) ?? new Unit(await this.machine.run(['sh', '-c', read, 'sh', `${UNITS}/${name}.service`]));
    this.#loaded.set(name, unit);
    return unit;
  }

  async #start(service: Service, unit: Unit): Promise<void> {
    for (const name of unit.all('StateDirectory')) {
      const mode = unit.all('StateDirectoryMode').at(-1) ?? '0755';
      await this.machine.run(['install', '--directory', `--mode=${mode}`, `/var/lib/${name}`]);
    }
    for (const command of await this.#commands(unit, 'ExecStartPre')) await this.machine.run(command);
    const [command = []] = await this.#commands(unit, 'ExecStart');
    service.command = () => command;
    service.start();
  }

  async #stop(service: Service, unit: Unit): Promise<void> {
    await service.stop();
    for (const command of await this.#commands(unit, 'ExecStopPost')) await this.machine.run(command);
  }

  /** The prefix "-" is not honoured, so that a command that fails also fails the test. */
  async #commands(unit: Unit, key: string): Promise<string[][]> {
    const env = parseEnv(unit.all('Environment').flatMap(wordsOf).join('\n'));
    for (const file of unit.all('EnvironmentFile')) {
      const read = file.startsWith('-') ? '[ ! -e "$1" ] || cat "$1"' : 'cat "$1"';
      Object.assign(env, parseEnv(await this.machine.run(['sh', '-c', read, 'sh', file.replace(/^-/, '')])));
    }
    const sandbox = [
      ...(unit.has('CapabilityBoundingSet=') ? ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] : []),
      ...(unit.has('NoNewPrivileges=yes') ? ['setpriv', '--no-new-privs'] : []),
    ];
    return unit.all(key).map((line) => {
      const command = line.replace(/^[-+]+/, '');
      const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
      return [...(/^-?\+/.test(line) ? [] : sandbox), 'env', ...variables, ...expand(command, env)];
    });
  }
}
