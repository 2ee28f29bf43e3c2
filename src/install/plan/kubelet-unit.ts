import { isIP } from 'node:net';
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { InputError } from '../../base/input-error.js';
import { type ReadText, UnitFile, type Variables } from '../../base/unit-file.js';
import { KUBELET_COMMAND_DROP_IN, KUBELET_DROP_IN } from '../layout.js';
import { type Entries, file } from '../machine/disk.js';

const OURS = [KUBELET_DROP_IN, KUBELET_COMMAND_DROP_IN];

/** `--name=value` and `--name value`. Of a repeated flag the last wins, as in kubelet. */
export function flagsIn(words: readonly string[]): Variables {
  return Object.fromEntries(
    words.flatMap((word, at) => {
      const [, name, value] = /^--([^=]+)(?:=(.*))?$/s.exec(word) ?? [];
      const next = words[at + 1] ?? '-';
      return name ? [[name.replaceAll('_', '-'), value ?? (next.startsWith('-') ? 'true' : next)]] : [];
    }),
  );
}

export function flagsOf(unit: UnitFile): Variables {
  return flagsIn(unit.expand(unit.all('ExecStart').at(-1) ?? ''));
}

/** kubelet's unit. It is read from its files, since kubelet may not be running. */
export class KubeletUnit {
  readonly #own: UnitFile;
  /** As they would be with no hub. */
  readonly flags: Variables;

  constructor(
    private readonly paths: readonly string[],
    private readonly read: ReadText,
  ) {
    if (paths.length === 0) throw new InputError('systemd has no kubelet.service; install kubelet first');
    this.#own = new UnitFile(this.#ownPaths, read);
    this.flags = flagsOf(this.#own);
  }

  get variables(): Variables {
    return this.#own.variables;
  }

  /** The files in which a flag of kubelet's may stand. */
  get files(): string[] {
    return [...this.#ownPaths, ...this.#own.all('EnvironmentFile').map((path) => path.replace(/^-/, ''))];
  }

  /** The one that kubelet is started with now. */
  get kubeconfig(): string | undefined {
    return flagsOf(new UnitFile(this.paths, this.read)).kubeconfig;
  }

  /** A flag, since `kubeadm upgrade` writes kubelet's configuration anew. It goes when the drop-in does. */
  withClusterDns(shipped: string, address: string | undefined): string {
    const own = this.flags['cluster-dns'];
    if (!address || address === own) return shipped;
    if (!isIP(address)) throw new InputError("HOLDFAST_CLUSTER_DNS is not an IP address; give the edge DNS Service's");
    // kubelet would give pods both.
    if (own) throw new InputError(`kubelet has --cluster-dns=${own}; remove that, or leave HOLDFAST_CLUSTER_DNS empty`);
    return shipped.replace(/(?<=KUBELET_KUBECONFIG_ARGS=.*)"$/m, ` --cluster-dns=${address}"`);
  }

  /**
   * The shipped drop-in replaces a variable of kubeadm's. Where that would not do, a second one repeats kubelet's
   * command with the hub's flags at the end, where they win.
   */
  dropIns(shipped: string): Entries {
    const read: ReadText = (path) => (path === KUBELET_DROP_IN ? shipped : this.read(path));
    const hubFlags = new UnitFile([KUBELET_DROP_IN], read).expand('$KUBELET_KUBECONFIG_ARGS');
    const [unit = '', ...dropIns] = this.#ownPaths;
    const inOrder = [...dropIns, KUBELET_DROP_IN].sort((a, b) => (basename(a) < basename(b) ? -1 : 1));
    const { 'bootstrap-kubeconfig': _, ...kept } = this.flags;
    if (isDeepStrictEqual(flagsOf(new UnitFile([unit, ...inOrder], read)), { ...kept, ...flagsIn(hubFlags) })) {
      return { [KUBELET_DROP_IN]: file(shipped), [KUBELET_COMMAND_DROP_IN]: null };
    }
    const command = [this.#own.all('ExecStart').at(-1), ...hubFlags, '--bootstrap-kubeconfig='].join(' ');
    const note = '# After a change to ExecStart in the unit itself, run "holdfast install" to write this again.';
    return {
      [KUBELET_DROP_IN]: file(shipped.slice(0, shipped.indexOf('\n[Service]'))),
      [KUBELET_COMMAND_DROP_IN]: file(`${note}\n[Service]\nExecStart=\nExecStart=${command}\n`),
    };
  }

  get #ownPaths(): string[] {
    return this.paths.filter((path) => !OURS.includes(path));
  }
}
