#!/bin/sh
# Raises the kernel's limits to fit a cluster of $1 nodes, each of which may be on two networks.
set -eu

raise() { # file, value
    file=/proc/sys/net/$1
    if [ -e "$file" ] && [ "$(cat "$file")" -lt "$2" ]; then echo "$2" >"$file"; fi
}

for family in ipv4 ipv6; do
    raise $family/neigh/default/gc_thresh3 $((8 * $1))
    raise $family/neigh/default/gc_thresh2 $((4 * $1))
    raise $family/neigh/default/gc_thresh1 $((2 * $1))
done
raise core/somaxconn $((2 * $1))
raise ipv4/tcp_max_syn_backlog $((2 * $1))
