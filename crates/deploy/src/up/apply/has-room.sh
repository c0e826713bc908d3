#!/bin/sh
# Succeeds if the folder $1 has room for two more copies of its own files, and 100 MiB besides.
free=$(df -Pm -- "$1" | awk 'END { print $4 }')
used=$(du -Sm --max-depth=0 -- "$1" | cut -f1)
[ -n "$used" ] && [ "$free" -gt $((100 + 2 * used)) ]
