#!/bin/sh
# Lists the logins that have run `up` here and still have sudo, for PAM to admit by name.
# usage: operators.sh check|write LIST IS_ADMINISTRATOR

set -eu
list=$2 old=
[ ! -e "$list" ] || old=$(cat "$list")
new=$(printf '%s\n' "$old" "${SLURMYARD_OPERATOR-}" | LC_ALL=C sort -u | while IFS= read -r name; do
    case $name in '' | root) continue ;; esac
    if [ "$name" = "${SLURMYARD_OPERATOR-}" ] || PAM_USER=$name "$3"; then printf '%s\n' "$name"; fi
done)
case $1 in
    check) [ "$new" = "$old" ] ;;
    write) umask 022 && printf '%s\n' "$new" >"$list.new" && mv "$list.new" "$list" ;;
esac
