#!/bin/sh
# Usage: bind-address FILE PREFIX NAME CONTROLLER...
#
# Writes MariaDB's bind_address to FILE: PREFIX, and then the address at which the controllers reach this host as NAME.
# MariaDB could resolve NAME itself, but on the host that has the name, the name often stands for the loopback.
set -eu
file=$1 prefix=$2 name=$3
shift 3

resolve() {
    getent ahosts "$1" | awk '$2 == "STREAM" && $1 !~ /^(127\.|::1$|fe80:)/ { print $1 }'
}

candidates() {
    for address in $(resolve "$name"); do
        [ -z "$(ip -o address show to "$address")" ] || echo "$address"
    done
    for controller; do
        for address in $(resolve "$controller"); do
            ip -o route get "$address" | sed -n 's/.* src \([^ ]*\).*/\1/p'
        done
    done
}

address=$(candidates "$@" | sed -n 1p)
if [ -n "$address" ]; then
    printf '[mysqld]\nbind_address=%s\n' "$prefix$address" >"$file.new"
    chmod 644 "$file.new"
    mv "$file.new" "$file"
elif [ ! -s "$file" ]; then
    # With the last start's address, MariaDB can also start while DNS is down.
    echo "can't find this host's address from the name $name; set its internal_address to an IP address" >&2
    exit 1
fi
