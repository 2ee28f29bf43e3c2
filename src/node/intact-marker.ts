import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent, syncDirectory } from '../base/files.js';

/**
 * The file `pods-intact`, which says that the pod list on disk holds every pod that kubelet was sent. It stands
 * outside the database, because a file can be unlinked even when the disk is full.
 */
export class IntactMarker {
  readonly #path: string;
  /** Undefined while it is not known. */
  #present: boolean | undefined;
  #syncing: Promise<void> | undefined;

  /** @param wanted Whether the file should exist now. Undefined leaves it as it is. */
  constructor(
    private readonly rootDir: string,
    private readonly wanted: () => boolean | undefined,
  ) {
    this.#path = join(rootDir, 'pods-intact');
  }

  async read(): Promise<boolean> {
    this.#present = (await readIfPresent(this.#path)) !== undefined;
    return this.#present;
  }

  /** Makes the file agree with `wanted`. Never rejects: after a failure, the next call tries again. */
  sync(): Promise<void> {
    const differs = (): boolean => (this.wanted() ?? this.#present) !== this.#present;
    const converge = async (): Promise<void> => {
      while (differs()) await this.write(this.wanted() === true);
    };
    if (!differs()) return this.#syncing ?? Promise.resolve();
    this.#syncing ??= converge()
      .catch(() => {})
      .finally(() => {
        this.#syncing = undefined;
      });
    return this.#syncing;
  }

  async write(present: boolean): Promise<void> {
    this.#present = undefined;
    await (present ? writeFile(this.#path, '') : rm(this.#path, { force: true }));
    await syncDirectory(this.rootDir);
    this.#present = present;
  }
}
