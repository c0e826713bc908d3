#!/bin/bash
# Puts the daemon's databases from the backup $1 beside it, where there are none.
set -euo pipefail
umask 077
cd "${1%/*}"
members=$(tar -tzf "$1" | sed -n '\|^daemon/[a-z]*\.db$|p')
for member in $members; do
    name=${member#daemon/}
    [ ! -s "$name" ] || continue
    tar -xzOf "$1" "$member" >"$name.new"
    sync "$name.new"
    rm -f "$name-wal" "$name-shm"
    mv "$name.new" "$name"
done
