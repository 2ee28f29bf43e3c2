#!/bin/bash
# build-disk.sh OUT DEBIAN [TARGET=SOURCE]...: makes OUT/disk.img, a node that has yet to join, and its kernel and initrd.
# A TARGET is a path on the node, or IMAGE#PATH for a file in a container image. Run it in namespaces of its own.
set -euo pipefail
out=$1 debian=$2
shift 2
work=$out/work root=$out/work/root
mkdir -p "$work"
cp -a "$debian" "$root"
cp -r "${0%/*}/../guest/." "$root"
mkdir -p "$root"/{opt/cni/bin,etc/kubernetes/manifests}
cp -a "$root"/usr/lib/cni/{bridge,host-local,loopback,portmap} "$root/opt/cni/bin"
cp -L "$root/vmlinuz" "$out/vmlinuz"
cp -L "$root/initrd.img" "$out/initrd"

# Every image has busybox, and Debian's iptables and nft with their libraries.
base=$work/base
mkdir -p "$base"/{bin,tmp,run,etc,usr/lib}
cp /bin/busybox "$base/bin"
for applet in $(/bin/busybox --list); do [ -e "$base/bin/$applet" ] || ln -s busybox "$base/bin/$applet"; done
(cd "$debian" && cp -a --parents lib lib64 usr/lib64 usr/lib/x86_64-linux-gnu usr/sbin/{ip*tables*,xtables*,nft} \
  etc/{alternatives,protocols} "$base")
tar -C "$base" -cf "$work/base.tar" .

declare -A images
for pair; do
  target=${pair%%=*} source=${pair#*=}
  if [[ $target == /* ]]; then
    install -D "$source" "$root$target"
  else
    image=${target%#*}
    images[$image]=$work/images/${image//[\/:]/-}
    install -D "$source" "${images[$image]}/files${target#*#}"
  fi
done

# The node's own containerd unpacks the images here, which would take minutes under emulation.
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/run"
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >"$root/run/import.toml"
chroot "$root" containerd --config /run/import.toml --log-level error &
containerd=$!
until [ -S "$root/run/containerd/containerd.sock" ]; do kill -0 "$containerd" && sleep 0.2; done

digest() { echo "\"sha256:$(sha256sum "$1" | cut -c-64)\""; }
for image in "${!images[@]}"; do
  cd "${images[$image]}"
  ln "$work/base.tar" .
  tar -C files -cf files.tar .
  cat >config.json <<END
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/usr/sbin:/bin"], "Entrypoint": ["/entrypoint"]},
 "rootfs": {"type": "layers", "diff_ids": [$(digest base.tar), $(digest files.tar)]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$image\"], \"Layers\": [\"base.tar\", \"files.tar\"]}]" >manifest.json
  tar -c manifest.json config.json base.tar files.tar | chroot "$root" ctr --namespace k8s.io images import -
done
cd "$out"
kill "$containerd"
wait "$containerd" || true
umount --recursive "$root"

systemctl --root "$root" enable systemd-networkd systemd-networkd-wait-online kubelet test-shell debug-shell
# These would spend the emulated CPU at times of their own choosing.
systemctl --root "$root" mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
  e2scrub_reap.service fstrim.timer getty.target
ldconfig -r "$root"
mkfs.ext4 -q -d "$root" disk.img 12G
rm -r "$work"
