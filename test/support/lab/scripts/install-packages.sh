#!/bin/bash
# Checks that this machine can run the lab, and installs the Debian packages that it lacks.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo 'The node tier makes namespaces and cgroups. Run it as root.' >&2; exit 1; }

missing=()
for need in containerd:containerd ctr:containerd runc:runc iptables:iptables ip:iproute2 pgrep:procps \
  nft:nftables /usr/lib/cni/bridge:containernetworking-plugins tinyproxy:tinyproxy-bin microsocks:microsocks \
  rpm:rpm; do
  command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
# The image holds no libraries, so a busybox that ldd can read is no use.
if [ ! -x /bin/busybox ] || ldd /bin/busybox &>/dev/null; then missing+=(busybox-static); fi
[ ${#missing[@]} -gt 0 ] || exit 0

command -v apt-get >/dev/null || { echo "Install what Debian calls: ${missing[*]}" >&2; exit 1; }
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
