#!/bin/sh
# `add RECIPIENTS` queues the mail on standard input and tries to send it; `flush` tries all that wait.
# A queued mail is a file whose first line lists its recipients, which are plain addresses.
set -eu
export PATH=/usr/bin:/bin LC_ALL=C
spool='' client=''
days=5
umask 077
cd "$spool"

# Fails if the relay can't be reached. The lock keeps two processes from sending one mail.
send() (
    exec 9<"$1"
    flock --nonblock 9 && [ -e "$1" ] || exit 0
    status=0
    # shellcheck disable=SC2046,SC2086 # Both are lists of plain words.
    said=$(tail -n +2 "$1" | timeout 100 $client -- $(head -n 1 "$1") 2>&1) || status=$?
    case $status:$said in
    0:*) rm "$1" ;;
    65:*'server message: 5'*) rm "$1" && echo "the relay refused a mail for good: $said" >&2 ;;
    65:*) echo "a mail stays queued: $said" >&2 ;;
    *) echo "a mail stays queued: $said" >&2 && exit 1 ;;
    esac
)

if [ "$1" = add ]; then
    shift
    new=$(mktemp ".$(date +%s).XXXXXXXX")
    { echo "$*" && cat; } >"$new"
    sync "$new"
    mv "$new" "${new#.}"
    # The timer tries again.
    send "${new#.}" || exit 0
else
    find . -type f -mmin +$((days * 24 * 60)) -printf "gave up on the mail %f after $days days\n" -delete >&2
    for mail in *; do
        [ ! -e "$mail" ] || send "$mail" || break
    done
fi
