#!/bin/bash
# Builds holdfast-VERSION-linux-ARCH.tar.gz, with the Node that runs this script, into DIR (by default build/).
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${1:-build}")

node=$(node -p process.execPath)
[ "$(node -p process.platform)" = linux ] || { echo 'The tarball is for Linux. Build it on Linux.' >&2; exit 1; }
shared=$(node -p 'Object.keys(process.config.variables).filter((key) =>
  key.startsWith("node_shared") && process.config.variables[key] === true).join(" ")')
[ -z "$shared" ] || {
  echo "$node needs libraries that an edge node may lack ($shared). Put a build from nodejs.org first on the PATH." >&2
  exit 1
}
arch=$(node -p process.arch)
tarball=$out/holdfast-$(node -p 'require("./package.json").version')-linux-$arch.tar.gz

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/holdfast
mkdir -p "$root/bin" "$root/runtime" "$out"
cp -r dist deploy docs package.json package-lock.json README.md LICENSE "$root"
(cd "$root" && npm ci --omit=dev --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error >&2)
# LevelDB comes built for every platform, and with its sources.
level=$root/node_modules/classic-level
find "$level/prebuilds" -mindepth 1 -maxdepth 1 ! -name "linux-$arch" -exec rm -r {} +
find "$level/deps" -type f ! -name LICENSE ! -name COPYING -delete

cp "$node" "$root/runtime/node"
for licence in "${node%/*}/../LICENSE" "${node%/*}/../share/doc/"{node,nodejs}/{LICENSE,copyright}; do
  [ ! -f "$licence" ] || cp "$licence" "$root/runtime/"
done
cat >"$root/bin/holdfast" <<'LAUNCHER'
#!/bin/sh
root=$(dirname "$(readlink -f "$0")")/..
exec "$root/runtime/node" "$root/dist/cli/holdfast.cjs" "$@"
LAUNCHER
chmod +x "$root/bin/holdfast"

tar --create --gzip --owner=0 --group=0 --mode=u+rwX,go=rX --file "$tarball" --directory "$stage" holdfast
echo "$tarball"
