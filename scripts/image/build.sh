#!/bin/bash
# Usage: build.sh [TARBALL [DEBS]]
# Makes a container image of a release tarball, beside it. With none, it first builds this machine's. It needs apt, and
# neither root, a daemon nor a registry. DEBS is a folder that fetch-debs.sh has made; by default they are fetched anew.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
tarball=$(realpath "${1:-$("$here/../tarball.sh")}")
if ! [[ -f $tarball && ${tarball##*/} =~ ^holdfast-(.+)-linux-(x64|arm64)\.tar\.gz$ ]]; then
  echo "$tarball is not a release tarball, such as holdfast-0.2.0-linux-x64.tar.gz." >&2
  exit 1
fi
version=${BASH_REMATCH[1]} arch=${BASH_REMATCH[2]/x64/amd64}
image=${tarball%.tar.gz}.image.tar

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
debs=$(realpath "${2:-$stage/debs}")
cd "$stage"
umask 022
mkdir -p root/{opt,etc,tmp,usr/{bin,lib,lib64},var/lib/dpkg/status.d}
for folder in bin lib lib64; do ln -s "usr/$folder" "root/$folder"; done
chmod 1777 root/tmp

[ -d "$debs" ] || "$here/fetch-debs.sh" "$arch" "$debs"
for package in "$debs"/*.deb; do
  name=${package##*/}
  dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --exclude=gconv --directory root
  # Where scanners look for what an image holds.
  dpkg-deb --field "$package" >"root/var/lib/dpkg/status.d/${name%%_*}"
done
for applet in cat dirname ls nc nsenter readlink sh sleep sync tail tar tee timeout touch; do
  ln -s busybox "root/bin/$applet"
done
install -m 755 "$here/install-node.sh" root/bin/install-node
tar --extract --file "$tarball" --directory root/opt

tar --create --sort=name --owner=0 --group=0 --numeric-owner --file layer.tar --directory root .
cat >config.json <<END
{"architecture": "$arch", "os": "linux",
 "config": {"Entrypoint": ["/opt/holdfast/bin/holdfast"], "Env": ["PATH=/opt/holdfast/bin:/usr/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"holdfast:$version\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
tar --create --file "$image" manifest.json config.json layer.tar
echo "$image"
