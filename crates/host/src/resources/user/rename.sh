#!/bin/sh
# Carries over what `usermod --login` leaves under a user's old name. Takes OLD NEW UID.
set -eu
# A user's containers own files by these ids.
pattern=$(printf %s "$1" | sed 's/[.]/\\./g')
for file in /etc/subuid /etc/subgid; do
    [ ! -e "$file" ] || sed -i "s/^$pattern:/$3:/" "$file"
done
for folder in /var/spool/cron/crontabs /var/spool/cron; do
    [ ! -f "$folder/$1" ] || mv -T "$folder/$1" "$folder/$2"
done
