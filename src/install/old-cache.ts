import { copyFile, link, mkdir, open, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { syncDirectory } from '../base/files.js';
import type { ServeOptions } from '../hub/settings.js';
import { formatFile, STORE_FORMAT, storeDirectory } from '../storage/format.js';
import type { Disk } from './machine/disk.js';

/** A cache that the new hub will convert, after which the old one could not read it. A copy waits for the outcome. */
export class OldCache {
  readonly #store: string;
  readonly #copy: string;

  constructor(
    private readonly disk: Disk,
    private readonly options: ServeOptions,
  ) {
    this.#store = storeDirectory(options);
    this.#copy = `${this.#store}.before-install`;
  }

  /** NaN if there is no cache. */
  get format(): number {
    return Number(/"format":\s*(\d+)/.exec(this.disk.read(formatFile(this.options)) ?? '')?.[1]);
  }

  get willBeConverted(): boolean {
    return this.format < STORE_FORMAT;
  }

  /** The hub must be stopped. Gives the pods that the copy is true of. */
  async setAside(): Promise<string[]> {
    await this.discard();
    await copyFolder(this.disk.at(this.#store), this.disk.at(this.#copy));
    await syncDirectory(this.disk.at(this.options.rootDir));
    return this.#pods();
  }

  /** Not if kubelet has other pods by now: offline, it would end those that an older pod list lacks. */
  async putBack(podsThen: readonly string[]): Promise<void> {
    if (!this.disk.has(this.#copy) || !isDeepStrictEqual(await this.#pods(), podsThen)) return;
    await this.disk.remove(this.#store);
    await this.disk.move(this.#copy, this.#store);
  }

  discard(): Promise<void> {
    return this.disk.remove(this.#copy);
  }

  #pods(): Promise<string[]> {
    return this.disk.list(join(this.options.kubeletRootDir, 'pods'));
  }
}

/** LevelDB never changes a table once it is written, so those need no room of their own. */
async function copyFolder(from: string, to: string): Promise<void> {
  await mkdir(to, 0o700);
  for (const entry of await readdir(from, { withFileTypes: true })) {
    const [source, target] = [join(from, entry.name), join(to, entry.name)];
    if (entry.isDirectory()) await copyFolder(source, target);
    else if (entry.name.endsWith('.ldb')) await link(source, target);
    else {
      await copyFile(source, target);
      const copy = await open(target);
      await copy.sync().finally(() => copy.close());
    }
  }
  await syncDirectory(to);
}
