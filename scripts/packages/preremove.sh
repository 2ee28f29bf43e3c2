#!/bin/sh
# An upgrade runs this too. For a removal, dpkg says "remove" and rpm says that 0 versions will be left.
case $1 in remove | 0) ;; *) exit 0 ;; esac

[ -e /etc/systemd/system/holdfast.service ] || exit 0
/usr/lib/holdfast/bin/holdfast uninstall && exit 0
echo 'The package stays, since this node could not be taken out from behind the hub.' >&2
exit 1
