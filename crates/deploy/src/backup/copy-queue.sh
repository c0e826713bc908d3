#!/bin/bash
# Copies slurmctld's state from $2 into the folder $1, as its user $3, since root may be nobody on a share.
# $4 is `state` for the state files, each of which is replaced whole, or `scripts` for the jobs' scripts.
set -euo pipefail
into=$1 from=$2 user=$3

# tar's 1 says that a file changed or went as it was read.
archive() {
    runuser -u "$user" -- tar -C "$from" --warning=none --exclude='./slurmyard-*' --exclude='*.new' -c "$@" || [ $? = 1 ]
}

if [ "$4" = state ]; then
    mkdir "$into/slurmctld"
    for _ in 1 2 3; do
        archive --exclude='./hash.*' . | tar -C "$into/slurmctld" -x
        [ ! -e "$into/slurmctld/job_state" ] || break
    done
    exit
fi

# There may be 100,000 scripts, so each of Slurm's ten folders goes straight into a part of the archive. Parts can be
# joined once they lack the two blocks that end an archive.
folders=$(runuser -u "$user" -- find "$from/" -mindepth 1 -maxdepth 1 -name 'hash.?' -printf '%P\n')
parts=()
for folder in $folders; do
    (archive --blocking-factor=1 --transform='s,^,slurmctld/,' "$folder" | head -c -1024 | gzip -1 >"$into/$folder.part") &
    parts+=($!)
done
for part in "${parts[@]}"; do wait "$part"; done
