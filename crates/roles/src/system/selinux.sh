#!/bin/sh
# Makes an enforcing SELinux permissive, now and at each boot, or puts back what it changed.
# usage: selinux.sh check|relax|restore ENFORCE_FILE CONFIG

set -eu
enforce=$2 config=$3
mark='# slurmyard: '
enforcing='^SELINUX=["'\'']\?enforcing'
# There is no such file where SELinux is disabled.
[ -e "$enforce" ] || exit 0
case $1 in
    check) [ "$(cat "$enforce")" = 0 ] && ! grep -qsi "$enforcing" "$config" ;;
    relax)
        [ ! -e "$config" ] || sed -i --follow-symlinks "s/$enforcing.*/$mark&\nSELINUX=permissive/I" "$config"
        echo 0 >"$enforce"
        ;;
    restore)
        grep -qs "^$mark" "$config" || exit 0
        sed -i --follow-symlinks "/^$mark/{N;s/^$mark//;s/\nSELINUX=permissive\$//}" "$config"
        ! grep -qi "$enforcing" "$config" || echo 1 >"$enforce"
        ;;
esac
