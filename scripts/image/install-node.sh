#!/bin/sh
# The init container of the chart's DaemonSet. It waits for its turn, and then runs this image's `holdfast install` on
# the node, once. It also starts at every boot, when it only repeats how that ended.
set -eu -o pipefail

turn=$(cat /turn/given)
if [ -e /state/installed ] || [ "$turn" = done ]; then exit 0; fi
if [ -e /state/begun ] || [ "$turn" = failed ]; then
  [ ! -e /state/log ] || tail -n 20 /state/log
  echo 'The install did not succeed. To try again, delete this pod.'
  exit 1
fi

# The shell runs this only between commands, so an install that is under way is not cut short.
trap 'exit 143' TERM
echo "Waiting for this node's turn, which the Deployment holdfast-rollout gives."
until [ -s /turn/given ]; do sleep 2; done

mark() { touch "$@" && sync "$@" /state; }
mark /state/log /state/begun

# kubelet is about to give new pods this address, so the node's DNS pod must work.
tries=0
until [ -z "$CLUSTER_DNS" ] || timeout 3 nc "$CLUSTER_DNS" 53 </dev/null; do
  echo "The edge DNS does not answer at $CLUSTER_DNS. Look at this node's edge-dns pod." | tee /state/log
  [ $((tries += 1)) -lt 100 ] || exit 1
  sleep 2
done

# Not in /tmp or /var/tmp, from which many nodes run no program.
on_node='stage=/opt/.holdfast-installer
  rm -rf $stage && mkdir -m 700 $stage || exit
  trap "rm -rf $stage" EXIT
  tar -x -C $stage && $stage/holdfast/bin/holdfast install "$@"'
tar -c -C /opt holdfast |
  nsenter -t 1 -m -u -i /usr/bin/env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    /bin/sh -c "$on_node" sh --set "HOLDFAST_CLUSTER_DNS=$CLUSTER_DNS" "$@" 2>&1 | tee /state/log
mark /state/installed
