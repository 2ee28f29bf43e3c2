# build.ts runs nfpm with this, in a folder that holds the unpacked tarball and these files.
name: holdfast
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The Holdfast maintainers
license: Apache-2.0
description: A caching proxy that keeps a Kubernetes node running when its link to the API server is down
contents:
  # `holdfast install` copies this to /opt, so the package manager never touches the files of a running hub.
  - { src: holdfast, dst: /usr/lib/holdfast, type: tree }
  - { src: ../lib/holdfast/bin/holdfast, dst: /usr/bin/holdfast, type: symlink }
  - { src: ../lib/holdfast/bin/kubectl-holdfast, dst: /usr/bin/kubectl-holdfast, type: symlink }
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
overrides:
  deb:
    depends: [libc6 (>= 2.28), iproute2, procps]
  rpm:
    depends: [glibc >= 2.28, iproute, procps-ng]
