#!/bin/bash
# Run by holdfast-network.service. With its cable out, or no answer from DHCP, a node has no address and no default
# route: systemd holds kubelet back for minutes, kubelet finds no address to report, and flannel exits. For as long as
# that lasts, this keeps the node's last IPv4 address and a default route on an interface that leads nowhere. It never
# touches a real interface, which a network manager could then take for one that needs no setting up.
set -uo pipefail

readonly device=holdfast0
readonly saved=/var/lib/holdfast-network/address
readonly grace_seconds=${HOLDFAST_NETWORK_GRACE_SECONDS:-5}
readonly agents=${HOLDFAST_NETWORK_AGENTS:-flanneld}
[[ $grace_seconds =~ ^[0-9]+$ ]] || {
  echo "HOLDFAST_NETWORK_GRACE_SECONDS must be a whole number, not \"$grace_seconds\"." >&2
  exit 2
}

real_route() { ip -4 -oneline route show default | grep -v -m 1 "dev $device "; }
standing_in() { ip link show "$device" &>/dev/null; }

# kubelet chooses the same address. flannel takes its pods' MTU from that interface, and they keep it for life.
remember() {
  [[ $1 =~ dev\ ([^ ]+) ]] || return
  local interface=${BASH_REMATCH[1]} address link record=''
  read -r _ _ _ address _ < <(ip -4 -oneline address show dev "$interface" scope global) || return
  link=$(ip -oneline link show dev "$interface") || return
  # pppd adds no default route while there is another, so a stand-in would keep such a node offline.
  [[ $interface != ppp* && $link =~ mtu\ ([0-9]+) ]] && record="${address%/*} ${BASH_REMATCH[1]}"
  [ -e "$saved" ] && [ "$(<"$saved")" = "$record" ] && return
  echo "$record" >"$saved.new" && sync "$saved.new" && mv "$saved.new" "$saved" && sync "${saved%/*}"
}

stand_in() {
  local address='' mtu
  standing_in && return
  [ -e "$saved" ] && read -r address mtu <"$saved"
  [ -n "$address" ] || return
  # A bridge with no ports, since not every kernel has dummy interfaces. The metric is far above any network
  # manager's, so a real route wins the moment that it appears.
  if ip link add "$device" mtu "$mtu" up type bridge && ip address add "$address/32" dev "$device" &&
    ip route add default dev "$device" metric 2000000000; then
    echo "There is no default route. $device stands in, with the node's last address, $address."
  else
    ip link delete "$device"
  fi
}

stand_down() {
  standing_in || return 0
  ip link delete "$device"
  echo "$device is gone."
  # flannel keeps to the interface and the address that it found when it started. kubelet starts it again.
  local pid
  for pid in $(pgrep --exact --ns $$ --nslist net "$agents"); do
    echo "Ending the CNI agent, process $pid, so that it finds the node's own interface."
    kill "$pid"
  done
}

# A drop-in cannot take After=network-online.target out of a unit, and a shorter wait for that target would reach the
# machine's other services, such as its NFS mounts. So a start that waits for nothing else is let through.
# Succeeds while there is a start that may need it.
stop_waiting() {
  local unit jobs waiting=1
  [ -d /run/systemd/system ] || return
  for unit in containerd.service crio.service kubelet.service; do
    jobs=$(systemctl list-jobs --before --full --no-legend "$unit")
    [[ $jobs =~ start\ +waiting ]] || continue
    waiting=0
    [ "$(grep -o '([^ ]*/' <<<"$jobs")" = '(network-online.target/' ] || continue
    echo "Starting $unit without waiting for the network."
    systemctl start --no-block --job-mode=ignore-dependencies "$unit"
  done
  return $waiting
}

trap stand_down EXIT
# With only the trap above, bash can lose a SIGTERM that comes as a timed read ends.
trap 'exit 0' TERM
# The kernel announces no end of a route that goes with its address, so addresses are watched too.
exec 3< <(ip -4 -oneline monitor address route)
had_route=yes
while :; do
  route=$(real_route)
  # At boot, the node's own network is usually a moment away.
  if [ -z "$route" ] && [ -n "$had_route" ] && ! standing_in; then
    sleep "$grace_seconds"
    route=$(real_route)
  fi
  had_route=$route
  if [ -n "$route" ]; then
    remember "$route"
    stand_down
  else
    stand_in
  fi

  # Looking again now and then covers a change that came before the monitor had started.
  pause=30
  # A static route may stay when the cable is out, marked linkdown, and systemd waits all the same.
  [[ -z $route || $route == *linkdown* ]] && stop_waiting && pause=1
  read -r -t "$pause" -u 3 _
  (($? == 1)) && exit 1
  while read -r -t 0.2 -u 3 _; do :; done
done
