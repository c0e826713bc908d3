#!/bin/sh
# Starts the list of exports to a cloud's nodes. Where a whole network has the shares, it keeps them until
# the daemon has named its nodes, so that no running job loses its files.
# usage: node_exports.sh HOSTS_EXPORTS NODES_EXPORTS OPTIONS
set -eu
hosts=$1 nodes=$2 options=$3

mkdir -p "${nodes%/*}"
: >"$nodes.new"
if [ -e "$hosts" ]; then
    awk -v options="$options" '/^\// { folder = $1 } /^ / && $1 ~ /\// { print folder, $1 "(" options ")" }' \
        "$hosts" >"$nodes.new"
fi
sync "$nodes.new"
mv "$nodes.new" "$nodes"
