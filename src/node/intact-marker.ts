import { rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { readIfPresent, replaceFile, syncDirectory } from '../base/files.js';
import { within } from '../base/timeout.js';

const REMOVAL_TIMEOUT_MS = 250;

export interface MarkerPlaces {
  readonly rootDir: string;
  readonly kubeletRootDir?: string | undefined;
}

async function removeDurably(path: string): Promise<true> {
  await rm(path, { force: true });
  await syncDirectory(dirname(path));
  return true;
}

/**
 * The file `pods-intact`, which says that the pod list on disk holds every pod that kubelet was sent. It stands
 * outside the database, because a file can be unlinked even when the disk is full. On a disk that is read-only or
 * stalled it cannot, so a file among kubelet's own then takes it back: where that cannot be written either, kubelet
 * cannot start a pod.
 */
export class IntactMarker {
  readonly #path: string;
  readonly #retraction: string | undefined;
  /** Undefined while it is not known. */
  #present: boolean | undefined;
  #syncing: Promise<void> | undefined;
  #removal: Promise<true> | undefined;
  #retracting: Promise<void> | undefined;

  /** @param wanted Whether the file should exist now. Undefined leaves it as it is. */
  constructor(
    { rootDir, kubeletRootDir }: MarkerPlaces,
    private readonly wanted: () => boolean | undefined,
  ) {
    this.#path = join(rootDir, 'pods-intact');
    this.#retraction = kubeletRootDir && join(kubeletRootDir, 'holdfast', 'pods-behind');
  }

  get present(): boolean {
    return this.#present === true;
  }

  async read(): Promise<boolean> {
    this.#present = (await readIfPresent(this.#path)) !== undefined && !(await this.#standingRetraction());
    return this.#present;
  }

  /** Makes the file agree with `wanted`. Never rejects: after a failure, the next call tries again. */
  sync(): Promise<void> {
    const differs = (): boolean => (this.wanted() ?? this.#present) !== this.#present;
    const converge = async (): Promise<void> => {
      while (differs()) {
        const present = this.wanted() === true;
        this.#present = undefined;
        await (present ? this.#write() : this.#remove());
        this.#present = present;
      }
    };
    if (!differs()) return this.#syncing ?? Promise.resolve();
    this.#syncing ??= converge()
      .catch(() => {})
      .finally(() => {
        this.#syncing = undefined;
      });
    return this.#syncing;
  }

  /** A hub that may not look into kubelet's folder has never written there. */
  async #standingRetraction(): Promise<string | undefined> {
    const path = this.#retraction;
    return path && (await readIfPresent(path).catch(() => undefined)) && path;
  }

  async #write(): Promise<void> {
    // Whichever of the two was the slower must not end after this.
    await Promise.allSettled([this.#removal, this.#retracting]);
    await writeFile(this.#path, '');
    await syncDirectory(dirname(this.#path));
    const retraction = await this.#standingRetraction();
    if (retraction) await removeDurably(retraction);
  }

  async #remove(): Promise<void> {
    this.#removal ??= removeDurably(this.#path).finally(() => {
      this.#removal = undefined;
    });
    const removal = this.#removal;
    const removed = await within(REMOVAL_TIMEOUT_MS, removal).catch(() => false);
    if (removed === true) return;
    if (!this.#retraction) return void (await removal);
    this.#retracting ??= replaceFile(this.#retraction, '', 0o600).finally(() => {
      this.#retracting = undefined;
    });
    await Promise.any([removal, this.#retracting]);
  }
}
