#!/bin/bash
# destroy.sh LAB: removes what the kernel does not remove with the lab's processes.
set -euo pipefail
lab=${1:?}
. "${0%/*}/cgroups.sh"

remove_cgroups
rm -rf --one-file-system "$lab"
