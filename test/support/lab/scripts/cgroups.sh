# Sourced, with $lab set. The edge gets cgroups of its own, named like the lab's folder, and sees them as the root.
# $lab/cgroups lists them: one for each hierarchy on cgroup v1, a single one on v2.

is_cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Lines of CONTROLLERS:PATH, leaving out the hierarchies that control nothing.
v1_hierarchies() { cut -d: -f2- /proc/self/cgroup | grep -Ev '^(name=|:)'; }

create_cgroups() {
  local controllers path dir
  if is_cgroup_v2; then
    # A v2 cgroup that holds processes, as the caller's does, cannot hand controllers down. Only the root can.
    echo '+cpu +cpuset +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
    echo "/sys/fs/cgroup/${lab##*/}" >"$lab/cgroups"
  else
    # Children of the caller's cgroups, so that the caller's limits still hold.
    v1_hierarchies | while IFS=: read -r controllers path; do
      echo "/sys/fs/cgroup/$controllers${path%/}/${lab##*/}"
    done >"$lab/cgroups"
  fi
  while read -r dir; do
    mkdir "$dir"
    if ! is_cgroup_v2 && [ -e "$dir/cpuset.cpus" ]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
  done <"$lab/cgroups"
}

# join_cgroups [CHILD]: moves this shell into the lab's cgroups, or into that child of each.
join_cgroups() {
  local dir
  while read -r dir; do echo 0 >"$dir/${1:-.}/cgroup.procs"; done <"$lab/cgroups"
}

# Inside the edge's namespaces: replaces /sys with the edge's own view of devices and cgroups.
mount_sys() {
  local controllers controller version=1
  if is_cgroup_v2; then version=2; fi
  # Covering the host's mounts would not do: kubelet finds cgroups by reading the mount table.
  umount --lazy /sys
  mount -t sysfs none /sys
  if [ $version = 2 ]; then
    mount -t cgroup2 none /sys/fs/cgroup
    # Leave the root empty, so that kubelet can hand controllers down from it.
    mkdir /sys/fs/cgroup/system
    echo 0 >/sys/fs/cgroup/system/cgroup.procs
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs none /sys/fs/cgroup
  for controllers in $(v1_hierarchies | cut -d: -f1); do
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/$controllers"
    for controller in ${controllers//,/ }; do
      [ -e "/sys/fs/cgroup/$controller" ] || ln -s "$controllers" "/sys/fs/cgroup/$controller"
    done
  done
}

# A cgroup stays busy until its last killed process is gone, hence the retries.
remove_cgroups() {
  local dir
  [ -e "$lab/cgroups" ] || return 0
  while read -r dir; do
    for _ in {1..300}; do
      [ -d "$dir" ] || continue 2
      find "$dir" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
    echo "$dir is still in use" >&2
    return 1
  done <"$lab/cgroups"
}
