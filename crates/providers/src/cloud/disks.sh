#!/bin/sh
# Written by slurmyard. Mounts the disks that outlive this VM, and formats one only if it is blank.
set -eu
disks=/var/lib/slurmyard-disks

has_superblock_at() { # device, offset
    magic=$(od -An -tx1 -j $(($2 + 56)) -N 2 "$1") || exit
    [ "$magic" = " 53 ef" ]
}

# Exits if that can't be told. blkid says the same of a disk that it can't read, or whose start is damaged,
# as of a blank one.
is_blank() {
    found=0
    said=$(blkid -p "$1" 2>&1) || found=$?
    [ $found != 0 ] || return 1
    if [ $found != 2 ] || [ -n "$said" ]; then
        echo "$1 can't be probed, so it was left as it is: blkid exited with $found: $said" >&2
        exit 1
    fi
    head -c 1048576 "$1" >/dev/null || exit
    # ext4's superblock, and two of its copies.
    for offset in 1024 $((32768 * 4096)) $((98304 * 4096)); do
        if has_superblock_at "$1" $offset; then
            echo "$1 has a damaged file system, so it was left as it is: repair it with \`e2fsck -b 32768 $1\`" >&2
            exit 1
        fi
    done
}

attach() {
    tries=0
    until device=$(find /dev/disk/by-id/ -maxdepth 1 -name "$2" 2>/dev/null | sort | head -n 1) && [ -e "$device" ]; do
        tries=$((tries + 1))
        [ $tries -le 120 ] || { echo "the disk $1 is not attached as $2" >&2; exit 1; }
        sleep 0.5
    done
    mkdir -p "$disks/$1"
    if [ -d "$device" ]; then
        mountpoint -q "$disks/$1" || mount --bind "$device" "$disks/$1"
        return
    fi
    if ! mountpoint -q "$disks/$1"; then
        if is_blank "$device"; then
            mkfs.ext4 -q -m 0 "$device"
        else
            e2fsck -p "$device" || [ $? -lt 4 ]
        fi
        mount -o discard "$device" "$disks/$1"
    fi
    resize2fs "$device" >/dev/null 2>&1 || echo "$device could not be grown" >&2
}

# A new folder of a disk starts with what the image has there.
place() {
    folder=$disks/$1 path=$2
    [ -d "$path" ] || install -d -m "$3" "$path"
    if [ ! -d "$folder" ]; then
        rm -rf "$folder.new"
        cp -a "$path" "$folder.new"
        mv "$folder.new" "$folder"
        sync -f "$folder"
    fi
    mountpoint -q "$path" || mount --bind "$folder" "$path"
}

install -d -m 700 "$disks" /var/lib/slurmyard
# @MOUNTS@
: >/run/slurmyard-host-ready
