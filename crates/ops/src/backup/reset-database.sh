#!/bin/bash
# Gives MariaDB an empty data folder, starts it, and runs the SQL on standard input.
set -euo pipefail
data=$(mariadbd --verbose --help 2>/dev/null | sed -n 's/^datadir  *//p') || true
data=${data:-/var/lib/mysql}
systemctl stop mariadb
find "$data" -xdev -mindepth 1 -delete
mariadb-install-db --user=mysql --datadir="$data" --skip-test-db </dev/null >&2
systemctl reset-failed mariadb
systemctl start mariadb
mariadb --loose-skip-print-query-on-error
