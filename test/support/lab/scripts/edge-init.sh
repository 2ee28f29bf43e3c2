#!/bin/bash
# edge-init.sh LAB NAME: process 1 of the edge. Its disk is LAB/disk; all else that it changes goes with the power.
set -euo pipefail
lab=$1
. "${0%/*}/cgroups.sh"

echo "$2" >/proc/sys/kernel/hostname
ip link set lo up
mount_sys
mount -t tmpfs none /run
mount --bind "$lab/disk/lib" /var/lib
mount --bind "$lab/disk/log" /var/log
mount --make-rshared /

# kubelet insists on these host-wide sysctls, and tells a reboot by the boot id. Show it files instead.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
  kernel/random/boot_id="$(</proc/sys/kernel/random/uuid)"; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

echo ready
# While it waits, bash also reaps the orphans that container shims leave.
sleep infinity &
wait
