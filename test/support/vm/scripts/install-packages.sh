#!/bin/bash
# Checks that this machine can run the VM tier, and installs the Debian packages that it lacks.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo 'The VM tier makes namespaces and a tap device. Run it as root.' >&2; exit 1; }
[ "$(uname -m)" = x86_64 ] || { echo 'The guest is x64 and is built with chroot. Run the VM tier on x64.' >&2; exit 1; }
command -v apt-get >/dev/null || { echo "The guest is built from apt's mirror. Run the VM tier on Debian." >&2; exit 1; }

missing=()
packages=(
  qemu-system-x86 qemu-utils debootstrap e2fsprogs dnsmasq-base busybox-static iproute2 iptables socat
  qemu-user libc6-arm64-cross libstdc++6-arm64-cross
)
for package in "${packages[@]}"; do
  [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0
apt-get update -qq
# qemu-user recommends a package that would make this machine run every arm64 program.
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
