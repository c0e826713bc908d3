#!/bin/sh
# Runs the site's controller prologs, and then waits for the job's nodes.

# A reconfigure during the wait starts this script again.
ran=/run/slurmctld/prolog-ran-$SLURM_JOB_ID-$SLURM_JOB_RESTART_COUNT
if [ ! -e "$ran" ]; then
@THEIRS@
true >"$ran"
fi
@WAIT@
rm -f "$ran"
