# shellcheck shell=bash
# How long a job waits for a cold node, and to run again after it loses its node.
# shellcheck disable=SC2154 # scripts/bench sets $work and $user.
# shellcheck disable=SC2016 # The cluster's shell expands these.

note() { awk "BEGIN { print $2 }" >>"$work/$1.times"; } # name, expression

# Prints the time at which the latest of a node's registrations reached slurmctld.
registered_at() { # how to run slurmyard, node
    "$1" exec --on ctl -- sh -c \
        'date +%s.%N -d "$(sed -n "s/^\[\(.*\)\] Node $1 now responding/\1/p" /var/log/slurm/slurmctld.log | tail -n 1)"' sh "$2"
}
waits() { yard waits "$@"; }
# Prints the time at which a job's Nth run began, once there is one.
began() { "$1" exec --user u1 -- sh -c 'sed -n "$2p" "began-$1" | grep .' sh "$2" "$3"; }
submit() { # how to run slurmyard, then sbatch's options
    "$1" exec --user u1 -- sbatch --parsable -o /dev/null "${@:2}" --wrap 'date +%s.%N >>began-$SLURM_JOB_ID; sleep 600'
}
# Prints the time before a command and the time at which its job began.
timed_job() { # cluster, sbatch or srun, node
    yard "$1" exec --user u1 -- sh -ec 'date +%s.%N; case $1 in
        srun) srun -w "$2" date +%s.%N 2>/dev/null ;;
        *) rm -f out; sbatch -Q -w "$2" -o out --wrap "date +%s.%N"; until [ -s out ]; do sleep 0.25; done; cat out ;;
    esac' sh "$2" "$3" | xargs
}

bench_start() {
    local round command node=0 submitted started
    printf '%s\n' 'cluster.name = "waits"' "$user" \
        "nodesets.cpu = { static = 1, burst = $((2 * ROUNDS)), memory = '1GiB' }" >"$work/waits.toml"
    quietly waits up
    for round in $(seq "$ROUNDS"); do
        for command in sbatch srun; do
            # Slurm looks for nodes to start once a second, so each round meets another part of that second.
            sleep "1.$((round * 37 % 100))"
            node=$((node + 1))
            read -r submitted started < <(timed_job waits $command waits-cpu-$node)
            note "cold-$command" "$started - $submitted"
            note "registered-$command" "$started - $(registered_at waits waits-cpu-$node)"
            sleep 1
            read -r submitted started < <(timed_job waits $command waits-cpu-0)
            note "warm-$command" "$started - $submitted"
        done
    done
    # With no burst nodes, a job has no PrologSlurmctld.
    quietly waits down --purge
    sed -i 's/burst = [0-9]*, //' "$work/waits.toml"
    quietly waits up
    for round in $(seq "$ROUNDS"); do
        for command in sbatch srun; do
            sleep "1.$((round * 37 % 100))"
            read -r submitted started < <(timed_job waits $command waits-cpu-0)
            note "floor-$command" "$started - $submitted"
        done
    done
    quietly waits down --purge
    for command in sbatch srun; do
        report "$command floor: to a start on a static cluster" "$(median "floor-$command")" s
        report "$command: to a start on a ready node" "$(median "warm-$command")" s
        report "$command: a cold node registers, to the start" "$(median "registered-$command")" s 1
        report "$command: to a start on a cold node" "$(median "cold-$command")" s 3
    done
}

bench_recovery() {
    local job node before
    printf '%s\n' 'cluster.name = "waits"' "$user" "nodesets.cpu = { static = 2, memory = '1GiB' }" >"$work/waits.toml"
    quietly waits up
    for _ in $(seq "$ROUNDS"); do
        job=$(submit waits)
        eventually began waits "$job" 1
        node=$(waits exec -- squeue -h -j "$job" -o %N)
        # A list is not believed about a machine that was made in the last 15 s.
        sleep 15
        before=$EPOCHREALTIME
        quietly waits fault kill "$node"
        eventually began waits "$job" 2
        note killed "$(cat "$work/log") - $before"
        quietly waits exec -- scancel "$job"
        eventually waits exec -- sh -c '[ "$(sinfo -h -o %T)" = idle ]'
    done
    quietly waits down --purge
    report "a node dies, to its job on a spare node" "$(median killed)" s 10

    for _ in $(seq "$ROUNDS"); do
        printf '%s\n' 'cluster.name = "g"' "$user" \
            'providers.google = { kind = "gce", project = "some-project", region = "us-central1" }' \
            'nodesets.a = { burst = 2, machine_type = "n2-standard-2", spot = true, weight = 1 }' \
            'nodesets.b = { burst = 1, machine_type = "e2-standard-2", weight = 2 }' \
            'partitions.both.nodesets = ["a", "b"]' >"$work/cloud.toml"
        quietly cloud up
        before=$EPOCHREALTIME
        job=$(submit cloud)
        eventually began cloud "$job" 1
        note boot "$(cat "$work/log") - $before"
        quietly cloud fault stockout --machine-type n2-standard-2
        sleep 15
        before=$EPOCHREALTIME
        quietly cloud fault preempt g-a-0 --notice 1
        eventually began cloud "$job" 2
        note preempted "$(cat "$work/log") - $before"
        [ "$(cloud exec -- squeue -h -j "$job" -o %N)" = g-b-0 ]
        quietly cloud down --purge
    done
    rm "$work/cloud.toml"
    report "floor: to a start on a cold VM" "$(median boot)" s
    report "preempted and out of stock, to another nodeset" "$(median preempted)" s
    report "  beyond the floor" "$(awk "BEGIN { print $(median preempted) - $(median boot) }")" s 15
}
