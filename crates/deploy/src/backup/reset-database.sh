#!/bin/bash
# Gives MariaDB an empty data folder, starts it, and runs the SQL on standard input.
# If it still does not start, its files were not the cause, and come back from their copy $1.
set -euo pipefail
copy=$1
data=$(mariadbd --verbose --help 2>/dev/null | sed -n 's/^datadir  *//p') || true
data=${data:-/var/lib/mysql}

empty() {
    systemctl stop mariadb
    find "$data" -xdev -mindepth 1 -delete
}

start_afresh() {
    mariadb-install-db --user=mysql --datadir="$data" --skip-test-db </dev/null >&2 &&
        systemctl reset-failed mariadb &&
        systemctl start mariadb
}

empty
if ! start_afresh; then
    empty
    tar -C "$data" -xzf "$copy"
    echo "MariaDB does not start with an empty data folder either, so its files were put back" >&2
    exit 1
fi
mariadb --loose-skip-print-query-on-error
