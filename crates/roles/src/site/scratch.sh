#!/bin/sh
# Usage: scratch check|link|prepare|unlink LINK SCRATCH FOLDER NODE
# Slurm keeps jobs' private folders at LINK on every node. This makes LINK lead to FOLDER, which is on SCRATCH.
# Some builds of Slurm, such as Debian's, use LINK/NODE instead, and create that only as slurmd starts.
set -eu
verb=$1 link=$2 scratch=$3 folder=$4 node=$5
# The mount points that SCRATCH was on when it was linked. Not all of them need be in fstab.
record=/var/lib/slurmyard/scratch-mounts

fail() {
    echo "$*" >&2
    exit 1
}

is_linked() { [ "$(readlink -- "$link")" = "$folder" ]; }

# Prints SCRATCH and the folders above it.
upwards() {
    path=$scratch
    while [ "$path" ]; do
        echo "$path"
        path=${path%/*}
    done
}

is_mounted() {
    # The dot triggers an automounter.
    [ -d "$1/." ] && findmnt --mountpoint "$1" >/dev/null
}

# Without this, jobs would fill the disk beneath the mount point.
require_mounts() {
    for point in $(upwards); do
        if is_mounted "$point"; then
            continue
        elif findmnt --fstab --mountpoint "$point" >/dev/null 2>&1; then
            fail "the scratch $scratch is not mounted: /etc/fstab lists $point; mount it"
        elif grep -qsFx -- "$scratch $point" "$record"; then
            fail "the scratch $scratch is not mounted: mount $point again, or delete $record if it is now a plain folder"
        fi
    done
}

# Root will delete whole trees in here, so no user may be able to redirect the path.
require_roots() {
    [ "$(find "$1" -maxdepth 0 -type d -user root \( ! -perm /022 -o -perm -1000 \))" ] ||
        fail "$1 must be a folder that root owns, with the sticky bit if others may write to it"
}

make_folder() {
    require_mounts
    if [ ! -e "$scratch" ]; then
        mkdir -p -- "$scratch"
        chmod 1777 -- "$scratch"
    fi
    require_roots "$scratch/."
    for path in "${folder%/*}" "$folder" "$folder/$node"; do
        # Another node may be making it on a shared scratch.
        error=$(mkdir -m 755 -- "$path" 2>&1) || [ -e "$path" ] || fail "$error"
        require_roots "$path"
    done
}

job_mounts() {
    real=$(readlink -f -- "$link") || return 0
    awk -v folder="$real/" 'index($2, folder) == 1 { print $2 }' /proc/self/mounts | tac
}

remove_link() {
    # Slurm removes a job's folders a moment after the job has left the queue.
    tries=60
    while [ "$(job_mounts)" ] && systemctl -q is-active slurmd; do
        tries=$((tries - 1))
        [ "$tries" -gt 0 ] || fail "jobs still use $link; if the node has no job, restart slurmd to release it"
        sleep 1
    done
    for point in $(job_mounts); do umount --lazy -- "$point" || true; done
    case $(readlink -- "$link") in
        # Only a folder that this script made.
        */slurm-job-tmp/?*) rm -rf --one-file-system -- "$(readlink -- "$link")" ;;
        "") ! is_mounted "$link" || fail "a disk is mounted at $link; mount it at $scratch instead" ;;
    esac
    rm -rf --one-file-system -- "$link"
}

umask 022
case $verb in
    check) require_mounts && is_linked && [ -d "$folder/$node" ] ;;
    link)
        make_folder
        if ! is_linked; then
            remove_link
            ln -s -- "$folder" "$link"
        fi
        for point in $(upwards); do
            if is_mounted "$point"; then echo "$scratch $point"; fi
        done >"$record"
        ;;
    # Before slurmd starts, since a boot may leave the scratch empty.
    prepare) ! is_linked || make_folder ;;
    unlink)
        [ ! -L "$link" ] || remove_link
        mkdir -p -- "$link/$node"
        rm -f -- "$record"
        ;;
    *) fail "usage: scratch check|link|prepare|unlink LINK SCRATCH FOLDER NODE" ;;
esac
