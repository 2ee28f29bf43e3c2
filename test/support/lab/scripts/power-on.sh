#!/bin/bash
# power-on.sh LAB NAME: becomes the parent of the edge's init. Ending that init ends the whole edge, mounts included.
set -euo pipefail
lab=$1
. "${0%/*}/cgroups.sh"

remove_cgroups # the last boot's
create_cgroups
# Only the init joins them: on cgroup v2 their root must end up empty.
exec unshare --kill-child --pid --mount-proc --net --uts --ipc bash -c '
  set -e; lab=$2; . "$1/cgroups.sh"; join_cgroups
  exec unshare --cgroup bash "$1/edge-init.sh" "$lab" "$3"' bash "${0%/*}" "$lab" "$2"
