#!/bin/bash
# build-image.sh LAB TAG ARCH: writes LAB/image.tar, a busybox image for workloads and for the pause container.
set -euo pipefail
lab=$1 tag=$2 arch=$3
mkdir -p "$lab"/image/root/{bin,tmp} && cd "$lab/image"

cp /bin/busybox root/bin
for applet in $(/bin/busybox --list); do [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"; done
tar -C root -cf layer.tar .

cat >config.json <<END
{"architecture": "$arch", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
cat >manifest.json <<END
[{"Config": "config.json", "RepoTags": ["$tag"], "Layers": ["layer.tar"]}]
END
tar -cf ../image.tar manifest.json config.json layer.tar
