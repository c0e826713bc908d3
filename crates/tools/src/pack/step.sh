# shellcheck shell=bash
# Runs one command in an allocation that hold.sh keeps, if there is room for it.
# The node has the last word on that, since callers on different hosts don't know of each other.
unset SLURMYARD_PACK_STEP
# The command gets the environment as it is, so these names must be none of the caller's.
_pack_mark=$1 _pack_port=$2 _pack_room=/tmp/slurmyard-pack.$UID.$SLURM_JOB_ID
shift
_pack_say() { printf '%s%s\n' "$_pack_mark" "$*" >&3; }
_pack_quit() { _pack_say "$@" && exit; }

_pack_enter() {
    local cpus=$1 memory=$2 factor=$3 all_cpus=$4 all_memory=$5
    local claim name stat theirs
    flock -w 60 9 || _pack_quit broken "can't lock $_pack_room/gate"
    [[ -e $_pack_room/open ]] || _pack_quit broken "the allocation is ending"
    for claim in "$_pack_room"/claim.*; do
        name=${claim##*/claim.}
        if read -r -a stat <"/proc/${name%.*}/stat" && [[ ${stat[21]} = "${name#*.}" ]] && read -r -a theirs <"$claim"; then
            ((cpus += theirs[0], memory += theirs[1], factor = theirs[2] < factor ? theirs[2] : factor))
        fi
    done
    ((cpus * 100 <= factor * all_cpus && memory <= all_memory)) || _pack_quit full
    _pack_scratch=$(mktemp -d "${TMPDIR:-/tmp}/pack.XXXXXXXX") || _pack_quit broken "can't write in ${TMPDIR:-/tmp}"
    read -r -a stat </proc/$$/stat
    _pack_claim=$_pack_room/claim.$$.${stat[21]}
    echo "$1 $2 $3 $_pack_scratch" >"$_pack_claim" || _pack_quit broken "can't write in $_pack_room"
    echo yes >"$_pack_room/used"
}

# The shell's own remarks, such as "Terminated", are not the command's output.
exec 3>&2 2>/dev/null
cd -- "${7#+}" || _pack_quit refused "$SLURMD_NODENAME has no directory ${7#+}; --chdir names another"
_pack_ends=$((SECONDS + 60))
until [[ -O $_pack_room && ! -L $_pack_room && -e $_pack_room/open ]]; do
    ((SECONDS < _pack_ends)) || _pack_quit broken "the allocation has not made $_pack_room"
    sleep 0.1
done
_pack_enter "${@:2:5}" 9>>"$_pack_room/gate" || _pack_quit broken "can't open $_pack_room/gate"
shift 7

# Slurm lets a step run on when srun's host dies. So this keeps a connection to the caller, whose kernel
# acknowledges each byte even while the caller is stopped. If a firewall is in the way, only --time is left.
_pack_watch() {
    trap '' HUP INT QUIT TERM USR1 USR2 PIPE
    local stat
    if exec 4<>"/dev/tcp/$SLURM_LAUNCH_NODE_IPADDR/$_pack_port"; then
        while printf . >&4; do
            read -r -t 30 -u 4 _
            (($? > 128)) || break
        done
        read -r -a stat </proc/$$/stat && [[ $_pack_claim = *.${stat[21]} ]] && kill -s ALRM $$
    fi
}
trap '[[ $! ]] && kill -s KILL -- "-$!"; exit' ALRM
# In a subshell, so that $! stays the command's.
_pack_watcher=$(_pack_watch </dev/null >/dev/null 3>&- & echo $!)
# Slurm would wait a second for it. One that has ended may have lost its number to another process.
read -r -a _pack_stat <"/proc/$_pack_watcher/stat"
_pack_born=${_pack_stat[21]}
trap 'read -r -a _pack_stat <"/proc/$_pack_watcher/stat" && [[ ${_pack_stat[21]} = "$_pack_born" ]] && kill -s KILL "$_pack_watcher"' EXIT

# Slurm signals only this shell, which passes that on to a process group of the command's own.
# shellcheck disable=SC2317 # The traps call it.
_pack_pass() {
    [[ $! ]] || exit
    _pack_signal=$1
    kill -s "$1" -- "-$!"
}
_pack_ended=by-itself _pack_signal=none
trap '_pack_pass HUP' HUP
trap '_pack_pass INT' INT
trap '_pack_pass QUIT' QUIT
trap '_pack_pass USR1' USR1
trap '_pack_pass USR2' USR2
trap '_pack_ended=after-term; _pack_pass TERM' TERM

# Nothing runs until the caller knows of it, so that it can safely try elsewhere until then.
_pack_say ready "$SLURM_STEP_ID"
read -r _ || exit
set -m
TMPDIR=$_pack_scratch exec -- "${@#+}" 2>&3 3>&- &
set +m
while [[ $_pack_signal ]]; do
    _pack_signal=
    wait $!
    _pack_code=$?
done
# If this fails, hold.sh tries harder.
rm -rf -- "$_pack_scratch" && : >"$_pack_claim"
_pack_say "$_pack_ended" "$_pack_code"
# Of any other code srun would complain, in the midst of the command's last output.
exit 0
