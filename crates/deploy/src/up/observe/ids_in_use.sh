#!/bin/sh
# Lists this host's own groups, and the folders in those that it is given, with a NUL after each.
set -eu
tr '\n' '\000' </etc/group
for folder; do
    # A site's storage may be closed to root, which then made no home there.
    if [ -d "$folder" ] && [ -r "$folder" ] && [ -x "$folder" ]; then
        find -H "$folder" -ignore_readdir_race -mindepth 1 -maxdepth 1 -type d -printf ':%U:%G:%p\0'
    fi
done
