#!/bin/bash
# Usage: tarball.sh [DIR [ARCH]]
# Builds holdfast-VERSION-linux-ARCH.tar.gz into DIR. By default DIR is build/, and ARCH is this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${1:-build}")
arch=${2:-$(node -p process.arch)}

# The Node.js that the tarball carries, and the SHA-256 of its bin/node. Node.js 24 is supported until April 2028.
node_version=24.24.0
case $arch in
  x64) node_sha256=33a44002e9325102d5c6b62ded489d780fa5de598991538bc3c83187718ce48f ;;
  arm64) node_sha256=b8f5804352b9aa4f85b08680b5f0f9d98b3fa1f8962ba6666b81bc9d4e1bc04d ;;
  *) echo "There is no tarball for $arch. Name x64 or arm64 after the folder." >&2; exit 1 ;;
esac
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

package=node-linux-$arch@$node_version
packed=$(cd "$stage" && npm pack "$package" --prefer-offline --ignore-scripts --loglevel=error)
tar --extract --gzip --file "$stage/$packed" --directory "$stage" package/bin/node package/LICENSE
sha256sum --check --status <<<"$node_sha256  $stage/package/bin/node" || {
  echo "The node in $package does not have the checksum in $0. Check which registry npm uses." >&2
  exit 1
}
install -m 755 "$stage/package/bin/node" "$root/runtime/node"
install -m 644 "$stage/package/LICENSE" "$root/runtime/LICENSE"
cat >"$root/bin/holdfast" <<'LAUNCHER'
#!/bin/sh
root=$(dirname "$(readlink -f "$0")")/..
exec "$root/runtime/node" "$root/dist/cli/holdfast.cjs" "$@"
LAUNCHER
chmod +x "$root/bin/holdfast"

tar --create --gzip --owner=0 --group=0 --mode=u+rwX,go=rX --file "$tarball" --directory "$stage" holdfast
echo "$tarball"
