#!/bin/sh
# Prints a site's unit and its state, on a line each. Succeeds if the unit is active and passes the site's check,
# whose output goes to standard error.

unit=@UNIT@
echo "$unit"
systemctl is-active -- "$unit" || exit
set -- @CHECK@
[ $# -gt 0 ] || exit 0
cd / || exit
timeout --verbose --kill-after=2 10 "$@" </dev/null >&2
