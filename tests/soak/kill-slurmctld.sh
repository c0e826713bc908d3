#!/bin/bash
# Kills slurmctld, on the control host, and notes what Slurm had yet to save: a line of `FROM UNTIL JOB NODE` in
# `unsaved` for each node of each job that it started or ended after its last save. That is all that the soak excuses.
set -euo pipefail
log=/var/log/slurm/slurmctld.log
state=$(scontrol show config | awk '$1 == "StateSaveLocation" { print $3 }')
cd /home/soak

# Slurm saves its queue every five seconds, and would forget a job that it accepted since.
touch pause unsaved
trap 'rm pause' EXIT
exec 9>>submitting
flock 9
sleep 8
systemctl kill --signal=KILL slurmctld
saved=$(stat -c %Y "$state/job_state") killed=$(date +%s) lines=$(wc -l <"$log")

stamp() { date -d "@$1" +%FT%T; }
# The file is dated when it is written, a moment after the queue was read.
jobs=$(head -n "$lines" "$log" | awk -v since="[$(stamp $((saved - 1)))" '$1 >= since' |
    sed -nE 's/.*(Allocate|Started|_job_complete:|Configuration for) JobId=([0-9]+).*/\2/p' | sort -u)
until scontrol ping | grep -q ' is UP$'; do sleep 0.5; done
for job in $jobs; do
    nodes=$(head -n "$lines" "$log" | sed -nE "s/.*(Allocate JobId=$job NodeList=|Started JobId=$job in [^ ]+ on )([^ ]+).*/\2/p" | tail -n 1)
    for node in $(scontrol show hostnames "$nodes"); do
        # Within a minute every node has registered again, and Slurm knows what runs there.
        echo "$(stamp "$killed") $(stamp $((killed + 60))) $job $node" >>unsaved
    done
done
