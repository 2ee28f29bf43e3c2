#!/bin/bash
# Usage: tarball.sh [DIR [ARCH [NODE]]]
# Builds holdfast-VERSION-linux-ARCH.tar.gz into DIR. By default DIR is build/, and ARCH is this machine's.
# NODE is an unpacked Node.js for arm64, with which any machine can build that tarball.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${1:-build}")
arch=${2:-$(node -p process.arch)}

pins=scripts/runtime-x64.txt
node_version=$(sed -n 's/^nodejs=\([^=]*\)=.*/\1/p' "$pins")
tarball=$out/holdfast-$(node -p 'require("./package.json").version')-linux-$arch.tar.gz

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/holdfast
runtime=$root/runtime
mkdir -p "$root/bin" "$runtime/licenses" "$out"

fail() {
  echo "$*" >&2
  exit 1
}

node_from_conda_forge() {
  local prefix=$stage/conda package sha256 libraries library specs=()
  command -v micromamba >/dev/null || fail "The x64 tarball takes its Node.js from conda-forge. Put micromamba on the PATH."
  grep -v '^#' "$pins" >"$runtime/licenses/packages.txt"
  while read -r package sha256 _; do specs+=("${package}[sha256=$sha256]"); done <"$runtime/licenses/packages.txt"
  # OpenSSL's folder is written into its library as PREFIX/ssl. Left in $stage, it would let any user of a node give
  # the hub a configuration. /etc/ssl is where the system's is.
  micromamba create --yes --override-channels --channel conda-forge --platform linux-64 --no-deps \
    --relocate-prefix /etc --prefix "$prefix" "${specs[@]}" >"$stage/log" 2>&1 ||
    fail "$(tail -n 20 "$stage/log")"$'\n'"micromamba could not get the packages in $pins with those checksums."

  # The program looks for its libraries in lib/ beside it.
  install -m 755 "$prefix/bin/node" "$runtime/node"
  while read -r package _ libraries; do
    for library in $libraries; do install -D -m 644 "$prefix/lib/$library" "$runtime/lib/$library"; done
    local unpacked licenses
    unpacked=$(node -p 'require(process.argv[1]).extracted_package_dir' "$prefix/conda-meta/${package//=/-}.json")
    # SQLite, which is in the public domain, has neither.
    for licenses in "$unpacked"/{info,share}/licenses; do
      [ ! -d "$licenses" ] || cp -rLT "$licenses" "$runtime/licenses/${package%%=*}"
    done
  done <"$runtime/licenses/packages.txt"
}

node_that_runs_this() {
  local found node
  found=$(node -p 'const { variables } = process.config;
    const shared = Object.keys(variables).some((key) => key.startsWith("node_shared") && variables[key] === true);
    `${process.version} for ${process.platform}-${process.arch}${shared ? " with shared libraries" : ""}`')
  [ "$found" = "v$node_version for linux-$arch" ] ||
    fail "The $arch tarball carries the Node.js that builds it, which is $found." \
      "On an $arch machine, put v$node_version from nodejs.org first on the PATH."
  node=$(node -p process.execPath)
  install -m 755 "$node" "$runtime/node"
  install -D -m 644 "${node%/*}/../LICENSE" "$runtime/licenses/nodejs/LICENSE"
}

node_from_folder() {
  local found
  found=$(sed -n 's/^#define NODE_\(MAJOR\|MINOR\|PATCH\)_VERSION //p' "$1/include/node/node_version.h" | paste -sd.) || true
  # The machine, in an ELF header.
  [ "$found" = "$node_version" ] && [ "$(od -An -tx1 -j18 -N2 "$1/bin/node")" = ' b7 00' ] ||
    fail "$1 is not node-v$node_version-linux-arm64. Unpack that release from nodejs.org there."
  install -m 755 "$1/bin/node" "$runtime/node"
  install -D -m 644 "$1/LICENSE" "$runtime/licenses/nodejs/LICENSE"
}

case $arch in
  x64) node_from_conda_forge ;;
  arm64) if [ $# -ge 3 ]; then node_from_folder "$3"; else node_that_runs_this; fi ;;
  *) fail "There is no tarball for $arch. Name x64 or arm64 after the folder." ;;
esac

cp -r deploy docs package.json README.md LICENSE "$root"
# npm's own Node.js goes with the esbuild that it installed. The one on the PATH may be another architecture's, emulated.
"${npm_node_execpath:-node}" --import tsx scripts/pack.ts "$root" "$arch"

cat >"$root/bin/holdfast" <<'LAUNCHER'
#!/bin/sh
root=$(dirname "$(readlink -f "$0")")/..
exec "$root/runtime/node" "$root/dist/cli/holdfast.cjs" "$@"
LAUNCHER
cat >"$root/bin/kubectl-holdfast" <<'PLUGIN'
#!/bin/sh
[ "$1" != fleet ] || shift
exec "$(dirname "$(readlink -f "$0")")/holdfast" fleet "$@"
PLUGIN
chmod +x "$root"/bin/*

tar --create --gzip --owner=0 --group=0 --mode=u+rwX,go=rX --file "$tarball" --directory "$stage" holdfast
echo "$tarball"
