#!/bin/sh
# Drops the accounting database and its logins, but only if slurmyard created that database.
# usage: sh -e purge-database.sh DATABASE DROP_STATEMENTS

systemctl -q is-active mariadb || { trap 'systemctl stop mariadb' EXIT; systemctl start mariadb; }
made=$(mariadb -Ne "SELECT schema_comment FROM information_schema.schemata WHERE schema_name = '$1'")
[ "$made" != slurmyard ] || mariadb -e "$2"
