#!/bin/bash
# destroy.sh LAB: removes what the kernel does not remove with the lab's processes.
set -euo pipefail
lab=${1:?}
. "${0%/*}/cgroups.sh"

# Each edge after the first has a folder inside the lab's.
top=$lab
for lab in "$top" "$top/${top##*/}"-*; do remove_cgroups; done
rm -rf --one-file-system "$top"
