#!/bin/sh
# Written by slurmyard. Before Slurm 23.02, a job sees only what is mounted when it starts.
# So this mounts its user's home, its working directory, and the folders given as arguments.
while read -r _ point kind _; do
    case $kind:$point in
        autofs:/proc/* | autofs:/boot* | autofs:/efi) ;;
        autofs:*)
            home=$(getent passwd "$SLURM_JOB_UID" | cut -d: -f6)
            for folder in "$home" "${SLURM_JOB_WORK_DIR:-}" "$@"; do
                timeout -s KILL 20 stat -- "$folder/." >/dev/null 2>&1 &
            done
            wait
            break
            ;;
    esac
done </proc/self/mounts
