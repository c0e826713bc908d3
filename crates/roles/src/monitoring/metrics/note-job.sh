#!/bin/sh
# Tells slurmyard's agent what a job's cgroup does not. It never holds a job back.
notes=@NOTES@
umask 077
[ -d "$notes" ] || mkdir -p "$notes"
# From Slurm 26.05, the cgroup is named by the SLUID.
for name in "$SLURM_JOB_ID" ${SLURM_JOB_SLUID:+"$SLURM_JOB_SLUID"}; do
    printf '%s\n' "uid=$SLURM_JOB_UID" "user=$SLURM_JOB_USER" "cpus=$SLURM_JOB_CPUS_PER_NODE" \
        "gpus=$SLURM_JOB_GPUS" "job=$SLURM_JOB_ID" >"$notes/$name"
done
exit 0
