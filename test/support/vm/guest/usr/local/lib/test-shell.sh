#!/bin/bash
# Reads a time limit and a script, and answers with an exit code, stdout and stderr. A NUL ends each of the five.
port=/dev/virtio-ports/shell
until [ -e $port ]; do sleep 1; done
exec 3<>$port
printf 'ready\0' >&3
while read -r -d '' seconds && IFS= read -r -d '' script; do
  timeout --kill-after=5 "$seconds" bash -o pipefail -ec "$script" </dev/null >/run/test-shell.out 2>/run/test-shell.err 3>&-
  code=$? out='' err=''
  IFS= read -r -d '' out </run/test-shell.out
  IFS= read -r -d '' err </run/test-shell.err
  printf '%s\0' "$code" "$out" "$err" >&3
done <&3
