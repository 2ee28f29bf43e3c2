import { readFileSync } from 'node:fs';

/** The kernel makes a new one at each boot, so it tells a reboot from a restart whatever the clock says. */
export const bootId = (): string => readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim();
