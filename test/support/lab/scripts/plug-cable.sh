#!/bin/bash
# plug-cable.sh CLOUD_PID CLOUD_IP EDGE_PID EDGE_IP HUB_POD_IP POD_CIDR: joins the machines. Neither has another way out.
set -euo pipefail
cloud_pid=$1 cloud_ip=$2 edge_pid=$3 edge_ip=$4 hub_pod_ip=$5 pod_cidr=$6

nsenter --target "$cloud_pid" --net ip -batch - <<END
link add eth0 type veth peer eth0 netns $edge_pid
address add $cloud_ip/24 dev eth0
link set eth0 up
route add $pod_cidr via $edge_ip
END

nsenter --target "$edge_pid" --net ip -batch - <<END
address add $edge_ip/24 dev eth0
link set eth0 up
route add default via $cloud_ip
address add $hub_pod_ip/32 dev lo
END
