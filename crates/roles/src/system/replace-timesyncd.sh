#!/bin/sh
# Replaces systemd-timesyncd by chrony in one transaction, so that what depends on a time daemon stays.
# If the package lists are too old, the install says so.
# usage: sh -e replace-timesyncd.sh APT_OPTION...

export DEBIAN_FRONTEND=noninteractive
apt-get "$@" -q --no-list-cleanup update || true
apt-get "$@" -qy -oDPkg::Lock::Timeout=600 --no-install-recommends install chrony systemd-timesyncd-
