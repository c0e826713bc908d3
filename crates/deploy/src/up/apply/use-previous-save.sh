#!/bin/sh
# Replaces each of these state files of slurmctld's with its previous save, and keeps the damaged file beside it.
set -e
for file; do
    cmp -s -- "$file" "$file.old" && continue
    cp -p -- "$file" "$file.damaged"
    cp -p -- "$file.old" "$file.new"
    sync -- "$file.damaged" "$file.new"
    mv -- "$file.new" "$file"
done
