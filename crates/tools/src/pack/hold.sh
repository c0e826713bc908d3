#!/bin/bash -p
# Keeps an allocation until no command has run in it for $1 seconds.
# Each command leaves a claim here, named by its process and that process's start time,
# and empties it as it ends.
idle=$1
room=/tmp/slurmyard-pack.$UID.$SLURM_JOB_ID

# Clears up after the commands that have ended. Succeeds if any still runs.
sweep() {
    local claim name stat scratch status=1
    for claim in "$room"/claim.*; do
        name=${claim##*/claim.}
        if [[ -z ${1-} ]] && read -r -a stat <"/proc/${name%.*}/stat" && [[ ${stat[21]} = "${name#*.}" ]]; then
            status=0
            continue
        fi
        if read -r _ _ _ scratch <"$claim"; then
            chmod -R u+rwX -- "$scratch"
            rm -rf -- "$scratch"
        fi
        [[ ! -e $claim ]] || rm -f "$claim"
    done
    return $status
}

close() {
    flock -w 10 9
    rm -f "$room/open"
    sweep all
    rm -rf "$room"
}

[[ -L $room || ! -O $room ]] || rm -rf "$room"
mkdir -m 700 "$room" || exit
exec 9>"$room/gate"
trap close EXIT
trap exit TERM
: >"$room/open"

# Whoever asked for it may be slow to see that it has started.
ends=$((SECONDS + (idle > 30 ? idle : 30)))
while sleep 1 9>&-; do
    flock -w 60 9 || continue
    if sweep || [[ -s $room/used ]]; then
        : >"$room/used"
        ends=$((SECONDS + idle))
    fi
    ((SECONDS <= ends)) || exit 0
    flock -u 9
done
