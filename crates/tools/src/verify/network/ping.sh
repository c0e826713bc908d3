# shellcheck shell=sh
# Runs our MPI program. Standard input has it as built on the submitting host, or is empty. $1 is its source.
cat >ping
chmod +x ping
if ! ldd ping >needs 2>&1 || grep -q 'not found' needs; then
    printf '%s\n' "$1" >ping.c
    mpicc -std=gnu11 -O2 -o ping ping.c >&2 || exit
fi
shift
./ping "$@"
