#!/bin/sh
# dpkg also runs this to undo a step that has failed, and then says abort-remove or the like.
case $1 in abort-*) exit 0 ;; esac

if [ -e /etc/systemd/system/holdfast.service ]; then
  # The node runs from a copy of its own, so nothing has changed for it yet. This goes back by itself if it fails.
  exec /usr/lib/holdfast/bin/holdfast install
fi
echo 'To put this node behind the hub, run: holdfast install'
