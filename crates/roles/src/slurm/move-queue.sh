#!/bin/sh
# Moves slurmctld's queue from where slurm.conf has it to a new StateSaveLocation.
# usage: move_queue.sh check|move NEW_LOCATION SLURM_USER
set -eu
verb=$1 new=$2 user=$3
conf=/etc/slurm/slurm.conf

[ -e $conf ] || exit 0
old=$(sed -n 's/^StateSaveLocation=//p' $conf)
[ "${old:-$new}" != "$new" ] || exit 0
# As Slurm's user, since root may be nobody on a share.
if ! files=$(runuser -u "$user" -- ls -A "$old/"); then
    # Somebody else's slurm.conf may never have been used.
    grep -q '^# Written by slurmyard' $conf || [ -e "$old/job_state" ] || exit 0
    echo "the queue in $old can't be read, so it was not moved. Keep its share in the file until the queue has moved;" \
        "or, if it is lost for good, run \`install -d -o $user $old\` on this host to start with an empty queue" >&2
    exit 1
fi
printf '%s\n' "$files" | grep -qx job_state || exit 0
[ "$verb" = move ] || exit 1
systemctl stop slurmctld
runuser -u "$user" -- cp -a --remove-destination "$old/." "$new"
