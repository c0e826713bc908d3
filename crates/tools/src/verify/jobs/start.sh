# shellcheck shell=sh
# Begins each task of each job. A node that stops saying that it is alive has hung or died.
PATH=$PATH:/usr/local/bin:/usr/bin:/bin:/usr/lib64/openmpi/bin
heart=
if [ "${SLURM_LOCALID:-0}" = 0 ]; then
    echo "alive $SLURMD_NODENAME"
    while sleep 2 >/dev/null; do echo "alive $SLURMD_NODENAME"; done </dev/null 2>/dev/null &
    heart=$!
fi
quiet() { [ -z "$heart" ] || kill "$heart"; heart=; }
dir=$(mktemp -d 2>/dev/null || mktemp -d -p /tmp) && cd "$dir" || exit
trap 'quiet; cd /; rm -rf "$dir"' EXIT
trap 'exit 143' TERM
