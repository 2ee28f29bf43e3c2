#!/bin/bash
# Usage: fetch-debs.sh ARCH FOLDER
# Makes FOLDER, with the Debian packages of the image: Node.js needs the C library, and the installer a shell. apt checks
# both against the distribution's signature.
set -euo pipefail
folder=$(realpath --canonicalize-missing "$2")
mkdir -p "$folder.part/work/lists/partial"
trap 'rm -rf "$folder.part"' EXIT
cd "$folder.part"

apt=(apt-get -qq -o "Dir::State::Lists=$PWD/work/lists" -o "Dir::Cache=$PWD/work" -o Dir::State::status=/dev/null
  -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update >&2
"${apt[@]}" download libc6 busybox-static >&2
rm -r work
mv --no-target-directory "$folder.part" "$folder"
