#!/bin/sh
# unshare --mount enter_old_glibc.sh SYSROOT SHARED COMMAND... runs the command where the only files are
# that glibc's and those of the folder SHARED.
set -eu
sysroot=$1 shared=$2
shift 2

root=$(mktemp -d "$shared/root-XXXXXX")
mount -t tmpfs tmpfs "$root"
mkdir -p "$root/lib64" "$root/usr/bin" "$root/proc" "$root/dev" "$root$shared"
mount --bind -o ro "$sysroot/lib64" "$root/lib64"
mount --bind -o ro "$sysroot/usr/bin" "$root/usr/bin"
mount --rbind /proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --bind "$shared" "$root$shared"
exec unshare --root "$root" --wd "$shared" "$@"
