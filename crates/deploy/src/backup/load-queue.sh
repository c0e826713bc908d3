#!/bin/bash
# Replaces slurmctld's state in $2 with that in the backup $1, as its user $3, since root may be nobody on a share.
set -euo pipefail
[ -d "$2" ] || install -d -m 700 -o "$3" -g "$3" -- "$2"
runuser -u "$3" -- rm -rf -- "$2"/{hash.{0..9},assoc_usage,qos_usage,clustername,dbd.messages}
runuser -u "$3" -- find "$2/" -maxdepth 1 \( -name '*_state' -o -name '*_state.old' \) -delete
runuser -u "$3" -- tar -C "$2" -xz --no-overwrite-dir --strip-components=1 slurmctld <"$1"
sync -f -- "$2"
