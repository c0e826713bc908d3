# shellcheck shell=bash
# The node-seconds for which eight busy nodes idle while they are patched, against draining them all first.
# shellcheck disable=SC2154 # scripts/bench sets $work and $user.

# Fills every node with jobs of 20 to 160 s, and counts the nodes that have none until the command ends.
idle_during() { # name, command...
    # shellcheck disable=SC2016 # The job expands it.
    quietly yard patch exec --user u1 -- sbatch --array=0-199 --no-requeue --output=/dev/null \
        --wrap 'sleep $((SLURM_ARRAY_TASK_ID * 3 % 8 * 20 + 20))'
    quietly yard patch exec --on ctl -- timeout 60 sh -c 'while sinfo -ho %T | grep -q idle; do sleep 1; done; rm -f /run/stop'
    yard patch exec --on ctl -- sh -c 'until [ -e /run/stop ]; do date +%s.%N; squeue -h -u u1 -t R | wc -l; sleep 0.5; done' |
        paste - - | awk 'NR > 1 { idle += ($1 - last) * (8 - $2) } { last = $1 } END { print idle }' >"$work/$1.times" &
    quietly "${@:2}"
    quietly yard patch exec --on ctl -- sh -c 'touch /run/stop; scancel -u u1'
    wait $!
}

drain_all_and_patch() {
    yard patch exec --on ctl -- timeout 600 sh -c 'scontrol update NodeName=ALL State=DRAIN Reason=patch
        while squeue -h -t R,CG | grep -q .; do sleep 0.5; done'
    yard patch exec --on cpu -- slurmyard internal patch
    yard patch exec --on ctl -- scontrol update NodeName=ALL State=RESUME
}

bench_patch() {
    printf '%s\n' 'cluster.name = "patch"' 'nodesets.cpu = { static = 8, cpus = 1, memory = "1GiB" }' "$user" >"$work/patch.toml"
    quietly yard patch up
    # Both ways then find the same lists, and nothing to download.
    quietly yard patch exec --on cpu -- slurmyard internal patch
    idle_during drained drain_all_and_patch
    idle_during rolled yard patch rollout --patch --nodeset cpu --max-unavailable 4
    quietly yard patch down --purge
    report "patching 8 busy nodes, all drained first" "$(median drained)" node-s
    report "patching 8 busy nodes with rollout" "$(median rolled)" node-s
    report "rollout against draining all" "$(ratio rolled drained)" times 0.25
}
