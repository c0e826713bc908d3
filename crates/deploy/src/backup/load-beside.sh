#!/bin/bash
# Puts the files that belong with accounting from the backup $1 into the folder $2. A full disk gets the room of the file $3.
set -euo pipefail
umask 077
archive=$1 folder=$2 reserve=$3

unpack() { tar -xzOf "$archive" -- "$1" >"$2"; }

for file in $(tar -tzf "$archive" beside | sed '/\/$/d'); do
    target=$folder/${file#beside/}
    unpack "$file" "$target.new" || { rm -f -- "$reserve" && unpack "$file" "$target.new"; }
    sync -- "$target.new"
    mv -- "$target.new" "$target"
done
