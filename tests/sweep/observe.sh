#!/bin/bash
# Prints what a machine has, as lines of KEY|VALUE, by Slurm's commands and plain files.
set -euo pipefail
machine=$1
export SLURM_TIME_FORMAT=%s

echo "munge key of $machine|$(base64 -w0 /etc/munge/munge.key)"
echo "setting /etc/sweep-round of $machine|$(cat /etc/sweep-round)"
getent passwd u1 u2 | awk -F: -v machine="$machine" '{ print "ids of " $1 " on " machine "|" $3 ":" $4 }'
[[ $machine != n1 ]] || echo "processes of running jobs|$(pgrep --count --uid u1 --exact sleep)"
[[ $machine == ctl ]] || exit 0

echo "database password of slurmdbd|$(sed -n 's/^StoragePass=//p' /etc/slurm/slurmdbd.conf | tr -d '\n' | base64 -w0)"
echo "starts of running jobs|$(wc -l <~u1/starts)"
jobs=(--noheader "--name=running,running-task,held,array,het,later")
squeue "${jobs[@]}" --array --format='job %i|%j %u %a %T'
squeue "${jobs[@]}" --format='%j %A' | sort -u -k1,1 | while read -r name id; do
    echo "script of job $name|$(scontrol write batch_script "$id" - | tail -n 1)"
done
sacct -anPX --starttime=2020-01-01 --name=finished --format=jobid,uid,account,state,start,end,cputimeraw | sed 's/^/usage record /'
sshare -anP --accounts=lab --users=u2 --format=user,rawusage | sed -n 's/^u2/fair-share usage of u2/p'
sacctmgr -nP show associations where accounts=lab,busy,manual format=account,user | sed 's/^/association /; s/|/:/; s/$/|exists/'
sinfo --noheader --Node --format='node %N|%E'
scontrol show config | sed -n 's/^MaxArraySize *= /setting MaxArraySize|/p'
sacctmgr show config | sed -n 's/^PurgeStepAfter *= \([0-9]*\).*/setting PurgeStepAfter|\1/p'
sacctmgr -nP show associations where account=busy user= format=share | sed 's/^/setting fairshare|/'
