#!/bin/bash
# One user of the soak, on the login host: submits in waves until told to stop, and notes each job that Slurm accepts.
account=$1
cd /home/soak || exit
until [ -e stop ]; do
    # A lull every five minutes, in which burst nodes go.
    if [ -e pause ] || (($(date +%s) % 300 < 75 || $(squeue -h --me | wc -l) >= 6)); then
        sleep 1
        continue
    fi
    options=(--partition=ci) tenant=$USER
    ((RANDOM % 2)) || options=(--partition=labs) tenant=$account
    case $((RANDOM % 8)) in
        0) options+=(--nodes=2) ;;
        1) options+=(--gres=heavy) ;;
        2) options+=(--cpus-per-task=2) ;;
    esac
    flock --shared submitting sbatch --parsable --time=60 --output=output/%j --open-mode=append "${options[@]}" job.sh "$tenant" \
        $((5 + RANDOM % 20)) >>"accepted/$USER" 2>>"errors/$USER"
    sleep $((1 + RANDOM % 4))
done
