#!/bin/sh
# Gives a new cluster something to lose. Runs on the controller. n2 stays idle, for probe jobs.
set -eu
as_user() { runuser -u "$1" -- sh -ec "cd ~$1; $2"; }

sacctmgr -i add account manual
for user in u1 u2; do
    as_user $user 'mkdir work; head -c 100000 /dev/urandom >work/results'
done

# shellcheck disable=SC2016
run='-w n1 -o /dev/null --wrap "echo \$SLURM_JOB_NAME >>starts; exec sleep infinity"'
as_user u1 "sbatch -J running $run; sbatch -J running-task --array=4 $run"
as_user u2 'sbatch -J held --hold --wrap "echo held"
    sbatch -J array --hold --array=1-7:3 --wrap "echo array"
    sbatch -J het --hold -n1 : -J het -n1 --wrap "echo het"
    sbatch -J later --begin=2099-01-01 --wrap "echo later"'
