#!/bin/bash
# Enroot's hook: brings the agent, the daemon's socket and the task prolog into every container. Link it
# into /etc/enroot/hooks.d/; it finds the rest from where it is installed.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
agent=${here%/share/ncclwatch/*}/lib/libncclwatch.so

# The socket's folder, since the socket itself is replaced when the daemon restarts.
for path in "$agent" "$here/task-prolog.sh" /run/ncclwatch; do
  [[ ! -e $path ]] || echo "$path $path none x-create=auto,bind,ro,nosuid,nodev,nofail,silent"
done >>"$ENROOT_MOUNTS"

# Pyxis hides the job's LD_PRELOAD from hooks, and a value set here would replace it. There the task
# prolog adds the agent. What is left is `enroot start` in a task that has the agent.
[[ ${LD_PRELOAD-} == *"$agent"* && -e $agent ]] || exit 0
# The agent needs glibc.
! compgen -G "$ENROOT_ROOTFS/lib/ld-musl-*" >/dev/null || exit 0

preload=$(sed -n 's/^LD_PRELOAD=//p' "$ENROOT_ENVIRON" | tail -n 1)
[[ $preload != *libncclwatch.so* ]] || exit 0
sed -i '/^LD_PRELOAD=/d' "$ENROOT_ENVIRON"
printf 'LD_PRELOAD=%s\n' "${preload:+$preload:}$agent" >>"$ENROOT_ENVIRON"
