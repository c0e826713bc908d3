#!/bin/sh
# Prints a cluster's waiting jobs, usage and ids, by Slurm's and the system's own commands. Runs on the controller.
set -eu
echo "# waiting jobs"
squeue --noheader --array --name=held,array,het,later --sort=i --format='%i %j %u %a %T'
echo "# job scripts"
for name in held array later; do
    scontrol write batch_script "$(squeue --noheader --name="$name" --format=%F | head -n 1)" - | tail -n 1
done
echo "# finished jobs"
SLURM_TIME_FORMAT=%s sacct -anPX --starttime=2020-01-01 --name=finished --format=jobid,uid,account,state,start,end,cputimeraw
echo "# fair-share usage"
sshare -anP --accounts=physics --format=account,user,rawshares,rawusage
echo "# associations"
sacctmgr -nP show associations where accounts=lab,physics,manual format=account,user,parentname,share
echo "# ids"
getent passwd u1 u2 | cut -d: -f1,3,4,6
echo "# munge key"
sha256sum </etc/munge/munge.key
