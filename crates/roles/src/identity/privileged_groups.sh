#!/bin/sh
# Keeps groups whose members can become root below gid 1000, where no user of the cluster's has one.
# usage: privileged_groups.sh check|apply all|clashing "GROUPS TO MOVE" "GROUPS TO MAKE IF MISSING"
set -eu
verb=$1 which=$2 to_move=$3 to_make=$4

gid_of() { awk -F: -v name="$1" '$1 == name { print $3 }' /etc/group; }

free_gid() {
    awk -F: '{ taken[$3] } END { for (gid = 899; gid in taken; gid--); print gid }' /etc/group
}

settle() {
    old=$(gid_of "$1") || return
    if [ -z "$old" ]; then
        case " $to_make " in *" $1 "*) ;; *) return 0 ;; esac
    elif [ "$old" -lt 1000 ]; then
        return 0
    elif [ "$which" = clashing ]; then
        # Only if the directory has that gid under another name.
        case $(getent -s sss group "$old") in "" | "$1":*) return 0 ;; esac
    fi
    [ "$verb" = apply ] || exit 1
    new=$(free_gid) || return
    if [ -z "$old" ]; then
        groupadd --system --gid "$new" "$1"
        return
    fi
    # A daemon's socket would keep the old number until its next start.
    for folder in /run /var/lib/incus /var/lib/lxd /var/snap/lxd/common/lxd; do
        [ ! -d "$folder" ] ||
            find "$folder" -ignore_readdir_race -maxdepth 2 -xdev -type s -user root -gid "$old" -exec chgrp -h "$new" {} + || return
    done
    groupmod --gid "$new" "$1"
}

for group in $to_move; do
    # Google's agent may be making the same group, or holding the lock on /etc/group.
    tries=0
    until settle "$group"; do
        tries=$((tries + 1))
        [ $tries -lt 5 ] || exit 1
        sleep 1
    done
done
