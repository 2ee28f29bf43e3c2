#!/bin/bash
# enter-edge.sh LAB INIT_PID COMMAND...: runs a command on the edge, as a child that dies with this process.
set -euo pipefail
lab=$1 init=$2
shift 2
. "${0%/*}/cgroups.sh"

if is_cgroup_v2; then join_cgroups system; else join_cgroups; fi
exec nsenter --target "$init" --mount --net --pid --uts --ipc --cgroup setpriv --pdeathsig KILL "$@"
