#!/bin/sh
# Gives a user, by name or number, subordinate ids and a store on this machine.
# It is done at first need, since nothing can list a directory's users.
set -eu
entry=$(getent passwd -- "$1")
name=${entry%%:*}
uid=$(printf '%s\n' "$entry" | cut -d : -f 3)
[ "$uid" -ge 1000 ] || exit 0

store=@STORES@/$uid
[ -d "$store" ] || install -d -m 700 -o "$uid" "$store"

umask 077
exec 9>/run/slurmyard-subids.lock
flock 9
for file in /etc/subuid /etc/subgid; do
    [ -e $file ] || install -m 644 /dev/null $file
    if cut -d : -f 1 $file | grep -qxF -e "$name" -e "$uid"; then continue; fi
    # From 2^31 up, where no user's own id is: those of a directory reach to two thousand million.
    line=$(awk -F : -v uid="$uid" 'BEGIN { first = 2147483648 }
        $2 + $3 > first { first = $2 + $3 }
        END { if (first + 65536 >= 4294967295) exit 1; printf "%s:%.0f:65536", uid, first }' $file)
    [ -z "$(tail -c 1 $file)" ] || echo >>$file
    echo "$line" >>$file
done
