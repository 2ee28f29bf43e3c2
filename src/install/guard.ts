import { join } from 'node:path';
import { CURRENT, enabling, GUARD, KUBELET, LOCK, RELEASES, UNDO_RECORD, UNITS } from './layout.js';
import { file } from './machine/disk.js';
import { releaseInUse } from './machine/release.js';
import type { Node } from './node.js';

const UNIT = join(UNITS, GUARD);

/** It waits for the installer's lock, which it gets when the installer has died, or at once after a power cut. */
function unitText(home: string, timeoutMs: number): string {
  const undo = `[ ! -e ${UNDO_RECORD} ] || ${home}/bin/holdfast undo-install --timeout ${timeoutMs}ms`;
  return `[Unit]
Description=Undoes a "holdfast install" that was cut short
Before=${KUBELET}
StartLimitIntervalSec=0

[Service]
ExecStartPre=-flock --nonblock ${LOCK} /bin/sh -c '${undo} --before-kubelet'
ExecStart=flock ${LOCK} /bin/sh -ec '${undo}; \\
  [ ${CURRENT} -ef ${home} ] || rm -rf ${home}; rmdir ${RELEASES} 2>/dev/null || true; \\
  rm -f ${enabling(GUARD)} ${UNIT}; systemctl daemon-reload'
TimeoutStartSec=10min
Restart=on-failure
RestartSec=10

[Install]
WantedBy=multi-user.target
`;
}

/** @param home The release that can read the undo record. It need not be there until the record is. */
export async function postGuard({ disk, systemd, timeoutMs }: Node, home: string): Promise<void> {
  await disk.put({ [UNIT]: file(unitText(home, timeoutMs)), [enabling(GUARD)]: { link: UNIT } });
  await systemd.ctl('daemon-reload');
  await systemd.ctl('restart', GUARD);
}

/** Also removes every release but the one in use. */
export async function dismissGuard({ disk, systemd }: Node): Promise<void> {
  const inUse = releaseInUse(disk);
  const releases = (await disk.list(RELEASES)).map((name) => join(RELEASES, name));
  for (const release of releases) if (release !== inUse) await disk.remove(release);
  await disk.removeIfEmpty(RELEASES);
  await systemd.stop(GUARD);
  await disk.put({ [enabling(GUARD)]: null, [UNIT]: null });
  await systemd.ctl('daemon-reload');
}
