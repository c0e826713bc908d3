#!/bin/bash
# Copies slurmctld's state from $2 into the folder $1, as its user $3, since root may be nobody on a share.
#
# Each state file is replaced whole. The job scripts come after the list of jobs, so that none that
# it names is missing. There may be 100,000 of them, so they go straight into the archive.
set -euo pipefail
into=$1 from=$2 user=$3

# tar's 1 says that a file changed or went as it was read.
archive() {
    runuser -u "$user" -- tar -C "$from" --warning=none --exclude='./slurmyard-*' --exclude='*.new' -c "$@" || [ $? = 1 ]
}

mkdir "$into/slurmctld"
for _ in 1 2 3; do
    archive --exclude='./hash.*' . | tar -C "$into/slurmctld" -x
    [ ! -e "$into/slurmctld/job_state" ] || break
done
runuser -u "$user" -- find "$from/" -mindepth 1 -maxdepth 1 -name 'hash.*' -printf '%P\n' |
    archive --transform='s,^,slurmctld/,' --files-from=- >"$into/backup.tar"
