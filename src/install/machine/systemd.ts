import { execFile } from 'node:child_process';
import { InputError } from '../../base/input-error.js';
import { parseVariables } from '../../base/unit-file.js';

const MAX_OUTPUT_BYTES = 64 * 2 ** 20;

/** Runs a program to its end, and gives its output. */
export type Run = (...command: string[]) => Promise<string>;

export const runWithin =
  (timeout: number): Run =>
  (program = '', ...args) =>
    new Promise((resolve, reject) => {
      execFile(program, args, { timeout, maxBuffer: MAX_OUTPUT_BYTES }, (error, stdout, stderr) => {
        if (!error) return resolve(stdout);
        const cause = error.killed ? `it took more than ${timeout / 1000} s` : stderr.trim() || error.message;
        reject(new InputError(`"${[program, ...args].join(' ')}" failed: ${cause}`));
      });
    });

export interface UnitState {
  /** The unit's file and its drop-ins, in the order of reading. Empty if there is no such unit. */
  readonly paths: readonly string[];
  /** It runs, or systemd keeps trying to start it. */
  readonly wanted: boolean;
  readonly active: boolean;
  readonly enabled: boolean;
}

export class Systemd {
  constructor(private readonly run: Run) {}

  async ctl(...args: string[]): Promise<void> {
    await this.run('systemctl', ...args);
  }

  async state(unit: string): Promise<UnitState> {
    const properties = '--property=ActiveState,UnitFileState,FragmentPath,DropInPaths';
    const shown = parseVariables(await this.run('systemctl', 'show', properties, unit));
    return {
      paths: `${shown.FragmentPath ?? ''} ${shown.DropInPaths ?? ''}`.split(' ').filter(Boolean),
      wanted: !['inactive', 'failed'].includes(shown.ActiveState ?? ''),
      active: shown.ActiveState === 'active',
      enabled: shown.UnitFileState === 'enabled',
    };
  }

  async wantedOf(units: readonly string[]): Promise<string[]> {
    const states = await Promise.all(units.map((unit) => this.state(unit)));
    return units.filter((_, at) => states[at]?.wanted);
  }

  /** systemctl refuses a unit that it does not know. */
  async stop(...units: string[]): Promise<void> {
    const wanted = await this.wantedOf(units);
    if (wanted.length > 0) await this.ctl('stop', ...wanted);
  }

  /** Otherwise systemd would go on listing a unit that has failed and whose file is gone. */
  async forget(...units: string[]): Promise<void> {
    await this.ctl('reset-failed', ...units).catch(() => {});
  }

  async lastWords(unit: string): Promise<string[]> {
    const log = await this.run('journalctl', '--unit', unit, '--lines=8', '--output=cat', '--no-pager').catch(() => '');
    return log.split('\n').filter(Boolean);
  }
}
