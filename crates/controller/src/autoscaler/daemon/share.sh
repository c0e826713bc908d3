#!/bin/sh
# Reads, writes or sets aside one file on the failover share.
# Usage: share.sh read|write|set-aside FOLDER FILE
set -e
cd "$2"
case $1 in
read)
    # The blank first line tells an empty file from a missing one.
    [ ! -e "$3" ] || { echo && cat "$3"; }
    ;;
write)
    umask 077
    cat >"$3.new"
    sync "$3.new"
    mv "$3.new" "$3"
    ;;
set-aside) mv "$3" "$3.damaged-$(date +%s)" ;;
esac
