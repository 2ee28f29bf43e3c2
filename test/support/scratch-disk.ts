import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { eventually } from './eventually.js';
import { deferCleanup } from './real/processes.js';

const PATH = '/usr/sbin:/usr/bin:/sbin:/bin';
// The journal's own timer must not write out what the hub did not sync.
const MOUNT = 'mount -o loop,commit=600 image disk';
// EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH: from this moment nothing reaches the device, as xfstests does it.
const SHUT_DOWN = `perl -e 'open F, "disk" and ioctl F, 0x8004587d, $flags = pack "I", 2 or die $!'`;
const IS_CGROUP_V2 = existsSync('/sys/fs/cgroup/cgroup.controllers');

/** A file system in a mount namespace of its own, which ends with `close` or with this process. */
export async function scratchDisk(kind: 'tmpfs' | 'ext4', mebibytes = kind === 'tmpfs' ? 16 : 128) {
  const directory = await mkdtemp(join(tmpdir(), 'holdfast-disk-'));
  const make = {
    tmpfs: `mount -t tmpfs -o size=${mebibytes}m tmpfs disk`,
    ext4: `truncate -s ${mebibytes}m image && mkfs.ext4 -q image && ${MOUNT}`,
  };
  // With a mount point check, since fsfreeze would otherwise act on the file system underneath.
  const hold = 'echo; read -r _; mountpoint -q disk && fsfreeze -u disk 2>/dev/null';
  const script = `mkdir disk && ${make[kind]} || exit; ${hold}`;
  const holder = spawn('unshare', ['--mount', '--propagation', 'private', 'sh', '-c', script], {
    cwd: directory,
    env: { PATH },
    stdio: ['pipe', 'pipe', 'inherit'],
    detached: true,
  });
  const exited = once(holder, 'exit');
  await Promise.race([once(holder.stdout, 'data'), exited]);
  if (holder.exitCode !== null) throw new Error(`Could not mount a ${kind} file system`);

  const run = (command: string) =>
    promisify(execFile)('nsenter', ['--mount', '--wd', '--target', `${holder.pid}`, 'sh', '-ec', command], {
      env: { PATH },
    });
  /** Runs a command in the namespace, beside `disk` and `image`. */
  const sh = (command: string) => run(`mountpoint -q disk; ${command}`);
  let cgroup: { path: string; remove(): Promise<unknown> } | undefined;
  return {
    /** How processes outside the namespace reach it. */
    path: `/proc/${holder.pid}/root${directory}/disk`,
    sh,
    /** Keeps only what has reached the device: all that was still in the page cache is lost. */
    cutPower: () => sh(`cp image cut; umount disk; mv cut image; ${MOUNT}`),

    /** The same under a running process, at one moment. `kill` ends that process. */
    async cutPowerUnder(pid: number, kill: () => Promise<unknown>) {
      // Stopped first, or it would go on and see the disk fail.
      process.kill(pid, 'SIGSTOP');
      await sh(SHUT_DOWN);
      await kill();
      // A child of that process may still have its files open for a moment.
      await eventually(() => run('umount disk'));
      await run(MOUNT);
    },

    /** Has the kernel limit how fast this process reads and writes the device, until the next power cut. */
    async slowFor(pid: number, bytesPerSecond: number) {
      if (!cgroup) {
        const path = join(await cgroupParent(), basename(directory));
        await mkdir(path);
        cgroup = { path, remove: deferCleanup(['rmdir', path]) };
      }
      const { path } = cgroup;
      const device = (await sh('mountpoint -d disk')).stdout.trim();
      if (IS_CGROUP_V2)
        await writeFile(join(path, 'io.max'), `${device} rbps=${bytesPerSecond} wbps=${bytesPerSecond}`);
      for (const way of IS_CGROUP_V2 ? [] : ['read', 'write']) {
        await writeFile(join(path, `blkio.throttle.${way}_bps_device`), `${device} ${bytesPerSecond}`);
      }
      await writeFile(join(path, 'cgroup.procs'), `${pid}`);
    },

    /** A process that was slowed must have been ended first. */
    async close() {
      holder.stdin.end();
      await exited;
      await cgroup?.remove();
      await rm(directory, { recursive: true, force: true });
    },
  };
}

export type ScratchDisk = Awaited<ReturnType<typeof scratchDisk>>;

async function cgroupParent(): Promise<string> {
  if (IS_CGROUP_V2) {
    // A v2 cgroup that holds processes, as this one's does, cannot hand controllers down. Only the root can.
    await writeFile('/sys/fs/cgroup/cgroup.subtree_control', '+io');
    return '/sys/fs/cgroup';
  }
  return join('/sys/fs/cgroup/blkio', /:blkio:(.*)/.exec(await readFile('/proc/self/cgroup', 'utf8'))?.[1] ?? '');
}
