import type { Variables } from '../base/unit-file.js';
import { UNDO_RECORD } from './layout.js';
import { type Disk, type Entries, file } from './machine/disk.js';
import type { Route } from './plan/plan.js';

/** How the node was, and how far the install has come. An undo by a later release may read it too. */
export interface Before {
  readonly route: Route;
  readonly settings: Variables;
  readonly kubeletFlags: Variables;
  readonly wanted: readonly string[];
  readonly keepPods: readonly string[];
  /** Each is there once the install has begun on that part, with what the files that it changes held. */
  hub?: Entries | undefined;
  kubelet?: Entries | undefined;
  /** kubelet has its own files back, and has been started with them. */
  kubeletIsBack?: boolean;
  yurtHub?: { readonly service: boolean; readonly enabled: boolean } | undefined;
  /** The uids of the pods that the install restarts. */
  callers: string[];
  /** Folders that were not there. The hub's own go with all that is in them, the others only if they are empty. */
  readonly ownFolders: readonly string[];
  folders: string[];
  /** The pod address, if the node did not have it. */
  readonly address?: string | undefined;
  /** kubelet's pods at the moment that the cache was set aside. */
  podsOfCache?: readonly string[];
}

/** Everything is noted here, and on the disk, before it is done. */
export class UndoRecord {
  constructor(
    private readonly disk: Disk,
    readonly before: Before,
  ) {}

  static on(disk: Disk): UndoRecord | undefined {
    const text = disk.read(UNDO_RECORD);
    return text === undefined ? undefined : new UndoRecord(disk, JSON.parse(text));
  }

  async note(changes: Partial<Before> = {}): Promise<void> {
    await this.disk.put({ [UNDO_RECORD]: file(JSON.stringify(Object.assign(this.before, changes)), 0o600) });
  }

  /** For files that are about to be changed. */
  async remember(part: 'hub' | 'kubelet', paths: readonly string[]): Promise<void> {
    const held = Object.fromEntries(paths.map((path) => [path, this.disk.entry(path)]));
    const folders = new Set([...this.before.folders, ...paths.flatMap((path) => this.disk.missingFolders(path))]);
    await this.note({ [part]: { ...held, ...this.before[part] }, folders: [...folders] });
  }

  async change(part: 'hub' | 'kubelet', entries: Entries): Promise<void> {
    await this.remember(part, Object.keys(entries));
    await this.disk.put(entries);
  }

  /** From this moment on, the node stays as it is. */
  close(): Promise<void> {
    return this.disk.put({ [UNDO_RECORD]: null });
  }
}
