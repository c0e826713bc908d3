#!/bin/sh
# Prints each state file in the folder $1 that slurmctld has found truncated, and whose previous save is still there.
#
# The files have no checksum, so only slurmctld's log can tell. A complaint counts until the file next changes.
while read -r name complaint; do
    file=$1/$name
    if [ -e "$file" ] && [ -s "$file.old" ] && ! cmp -s -- "$file" "$file.old"; then
        journalctl --unit=slurmctld --output=cat --since="@$(stat -c %Z -- "$file")" </dev/null |
            grep -qE "fatal: (Incomplete|Invalid) $complaint" && printf '%s\n' "$file"
    fi
done <<END
job_state job (state|data)
node_state node data
part_state partition data
resv_state reservation data
trigger_state trigger data
assoc_mgr_state assoc mgr
assoc_usage assoc usage
qos_usage QOS usage
last_tres last_tres
END
exit 0
