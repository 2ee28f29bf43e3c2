#!/bin/bash
# bootstrap-debian.sh DIR: installs the guest's Debian into DIR, from the mirror that this machine's apt uses.
set -euo pipefail
root=$1
suite=bookworm
packages=(
  systemd systemd-sysv systemd-timesyncd udev dbus kmod linux-image-cloud-amd64
  containerd runc containernetworking-plugins iptables nftables iproute2 conntrack procps curl
)

# shellcheck disable=SC2016 # These are apt's variables.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
[ -n "$mirror" ] || { echo 'apt knows no Debian mirror. Add one, and run apt-get update.' >&2; exit 1; }

debootstrap --foreign --variant=minbase --include="$(IFS=,; echo "${packages[*]}")" "$suite" "$root" "$mirror"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
# Packages' scripts mount things and start services, which must not reach the host.
unshare --mount --net --pid --uts --ipc --fork --kill-child chroot "$root" /debootstrap/debootstrap --second-stage
rm -r "$root"/var/cache/apt/archives/*.deb "$root"/usr/share/{doc,man,locale}
