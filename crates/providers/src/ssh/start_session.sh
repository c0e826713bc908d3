#!/bin/sh
# Asks for the binary unless this machine has it, and runs it with the remaining arguments.
# The script is sent as one line, so each comment needs a line of its own.
set -e
dir=$1 architecture=$2 size=$3 digest=$4 request=$5
shift 5
cd /
umask 022
new=$dir/new$$
other="set SLURMYARD_HOST_BINARY to a static build of this version"
fail() { rm -f "$new"; echo "$*" >&2; exit 1; }
if [ -x "$dir/slurmyard" ]; then exec "$dir/slurmyard" "$@"; fi
mkdir -p "$dir"
[ "$(uname -m)" = "$architecture" ] || fail "it is $(uname -m), not $architecture; $other for it"
echo
echo "$request"
head -c "$size" >"$new" || fail
[ "$(sha256sum <"$new")" = "$digest  -" ] || fail "the binary arrived damaged"
chmod 755 "$new"
"$new" --version >/dev/null || fail "this build does not run there; $other"
sync "$new"
mv "$new" "$dir/slurmyard"
exec "$dir/slurmyard" "$@"
