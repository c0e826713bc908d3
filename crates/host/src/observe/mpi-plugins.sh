#!/bin/sh
# Lists Slurm's MPI plugins. srun reads a configuration first, and the machine may have none yet.
set -eu
conf=$(mktemp /run/slurmyard-mpi.XXXXXX)
trap 'rm "$conf"' EXIT
printf 'ClusterName=none\nSlurmctldHost=localhost\n' >"$conf"
SLURM_CONF=$conf srun --mpi=list 2>&1
