import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

const PATH = '/usr/sbin:/usr/bin:/sbin:/bin';
const MAKE = {
  tmpfs: 'mount -t tmpfs -o size=16m tmpfs disk',
  // The journal's own timer must not write out what the hub did not sync.
  ext4: 'truncate -s 128m image && mkfs.ext4 -q image && mount -o loop,commit=600 image disk',
};

/** A file system in a mount namespace of its own, which ends with `close` or with this process. */
export async function scratchDisk(kind: keyof typeof MAKE) {
  const directory = await mkdtemp(join(tmpdir(), 'holdfast-disk-'));
  // With a mount point check, since fsfreeze would otherwise act on the file system underneath.
  const hold = 'echo; read -r _; mountpoint -q disk && fsfreeze -u disk 2>/dev/null';
  const script = `mkdir disk && ${MAKE[kind]} || exit; ${hold}`;
  const holder = spawn('unshare', ['--mount', '--propagation', 'private', 'sh', '-c', script], {
    cwd: directory,
    env: { PATH },
    stdio: ['pipe', 'pipe', 'inherit'],
    detached: true,
  });
  const exited = once(holder, 'exit');
  await Promise.race([once(holder.stdout, 'data'), exited]);
  if (holder.exitCode !== null) throw new Error(`Could not mount a ${kind} file system`);

  /** Runs a command in the namespace, beside `disk` and `image`. */
  const sh = (command: string) =>
    promisify(execFile)(
      'nsenter',
      ['--mount', '--wd', '--target', `${holder.pid}`, 'sh', '-ec', `mountpoint -q disk; ${command}`],
      { env: { PATH } },
    );
  return {
    /** How processes outside the namespace reach it. */
    path: `/proc/${holder.pid}/root${directory}/disk`,
    sh,
    /** Keeps only what has reached the device: all that was still in the page cache is lost. */
    cutPower: () => sh('cp image cut; umount disk; mv cut image; mount -o loop,commit=600 image disk'),
    async close() {
      holder.stdin.end();
      await exited;
      await rm(directory, { recursive: true, force: true });
    },
  };
}
