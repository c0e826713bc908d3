# shellcheck shell=bash
# Jobs that run `true` on two 8-CPU nodes, with all of our scripts and with none.
# shellcheck disable=SC2154 # scripts/bench sets $work and $user.
# shellcheck disable=SC2016 # The cluster's shell expands these.

short_jobs_cluster() { # more lines of the file
    printf '%s\n' 'cluster.name = "short"' "$user" 'nodesets.cpu = { static = 2, cpus = 8, memory = "4GiB" }' "$@" >"$work/short.toml"
    quietly yard short up
}

short_jobs() { # name
    sleep 5
    measure "$1" yard short exec --user u1 -- timeout 600 sh -ec '
        for _ in $(seq 600); do sbatch -Q -o /dev/null -J short --wrap true; done
        while [ -n "$(squeue -h)" ]; do sleep 0.25; done'
    # A job that fails is quick.
    eventually yard short exec -- sh -c '[ "$(sacct -anX --name=short -o state | grep -c COMPLETED)" = 600 ]'
    quietly yard short down --purge
}

bench_throughput() {
    for _ in $(seq "$ROUNDS"); do
        short_jobs_cluster
        quietly yard short exec --on ctl -- sh -ec 'sed -i /^Prolog=/d /etc/slurm/slurm.conf; scontrol reconfigure'
        short_jobs bare
        short_jobs_cluster 'partitions.ci = { nodesets = ["cpu"], isolate = "user" }' 'hosts.ctl.roles = ["control", "monitor"]'
        short_jobs all
    done
    report "floor: short jobs with no scripts" "$(awk "BEGIN { print 600 / $(median bare) }")" /s
    report "short jobs with monitor and isolate" "$(awk "BEGIN { print 600 / $(median all) }")" /s
    report_least "  against the floor" "$(ratio bare all)" times 0.9
}
