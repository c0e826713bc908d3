#!/bin/sh
# Reinstalls systemd-timesyncd. Without a mirror, chrony with its stock settings is better than nothing.
# usage: sh -e restore-timesyncd.sh APT_OPTION...

export DEBIAN_FRONTEND=noninteractive
{
    timeout 30 apt-get "$@" -qy --download-only install systemd-timesyncd &&
        apt-get "$@" -qy install systemd-timesyncd
} || systemctl enable chrony || true
