#!/bin/bash
# Copies the files of a MariaDB that can't dump its tables into the folder $1, and prints the copy's path.
set -euo pipefail
umask 077
data=$(mariadbd --verbose --help 2>/dev/null | sed -n 's/^datadir  *//p') || true
copy=$1/mariadb-$(date -u +%Y%m%dT%H%M%SZ).tar.gz
mkdir -p -- "$1"
trap 'rm -f -- "$copy.new"; systemctl start --no-block mariadb' EXIT
systemctl stop mariadb
tar -C "${data:-/var/lib/mysql}" --warning=none -czf "$copy.new" .
sync -- "$copy.new"
mv -- "$copy.new" "$copy"
echo "$copy"
