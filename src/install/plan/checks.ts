import { access, constants, statfs } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { InputError } from '../../base/input-error.js';
import { pkiPath } from '../../pki/authority.js';
import { reasonOf } from '../../pki/files.js';
import { STORE_FORMAT } from '../../storage/format.js';
import { COMMAND, HUB, RELEASES, SOCKET, STATE_DIRECTORY, UNITS } from '../layout.js';
import type { Disk } from '../machine/disk.js';
import type { Node } from '../node.js';
import { OldCache } from '../old-cache.js';
import { pathsTakenIn } from '../root-dir.js';
import type { Plan } from './plan.js';

const MiB = 2 ** 20;
const ROOM_FOR_CACHE_BYTES = 64 * MiB;

/** Throws InputError for what would make the install fail, before it changes anything. */
export async function check(node: Node, plan: Plan): Promise<void> {
  const { disk, say } = node;
  const running = node.running(plan.settings);
  const rootDir = running.options.rootDir;
  await node.run('ip', '-Version');
  await needRoom(disk, RELEASES, disk.has(plan.home) ? 0 : plan.release.bytes + MiB);
  await needRoom(disk, rootDir, disk.has(rootDir) ? 0 : ROOM_FOR_CACHE_BYTES);
  for (const folder of [UNITS, dirname(COMMAND)]) await needRoom(disk, folder, 0);

  const earlierDir = plan.earlier && plan.route === 'hub' ? node.running(plan.earlier).options.rootDir : rootDir;
  if (disk.has(pkiPath(earlierDir, 'ca.crt')) && !disk.has(pkiPath(rootDir, 'ca.crt'))) {
    throw new InputError(`pods trust the CA in ${earlierDir}; stop the hub, and move that folder to ${rootDir} first`);
  }
  const { format } = new OldCache(disk, running.options);
  // A folder that has been moved here has a cache.
  const usedDir = plan.earlier?.HOLDFAST_ROOT_DIR || STATE_DIRECTORY;
  const isNewDir = rootDir !== resolve('/', usedDir) && Number.isNaN(format);
  const taken = isNewDir && pathsTakenIn(rootDir).find((path) => disk.has(path));
  if (taken) throw new InputError(`the hub would take over ${taken}; give HOLDFAST_ROOT_DIR a folder of its own`);
  if (format > STORE_FORMAT) {
    throw new InputError(`a later release wrote the cache, in format ${format}; uninstall that one first`);
  }
  if (!plan.yurtHub && !plan.wanted.includes(HUB) && !plan.wanted.includes(SOCKET)) await running.checkPorts();

  // An upgrade needs no link. The files that a node is about to be given cannot be tried before they are there.
  const lacksCredential = plan.route === 'unjoined' || running.options.kubeconfig in plan.hubFiles;
  if (plan.route !== 'hub' && !lacksCredential) say(await running.checkCluster());
}

async function needRoom(disk: Disk, folder: string, bytes: number): Promise<void> {
  if (!disk.has(folder)) return needRoom(disk, dirname(folder), bytes);
  await access(disk.at(folder), constants.W_OK).catch((error: unknown) => {
    throw new InputError(`cannot write in ${folder} (${reasonOf(error)}); make it writable`);
  });
  const { bavail, bsize } = await statfs(disk.at(folder));
  if (bavail * bsize >= bytes) return;
  const [free, needed] = [Math.floor((bavail * bsize) / MiB), Math.ceil(bytes / MiB)];
  throw new InputError(`${folder} has ${free} MiB free, and ${needed} MiB are needed; make room there`);
}
