# shellcheck shell=bash
# A queue of 50,000 waiting jobs under the tenant audit.
# shellcheck disable=SC2154 # scripts/bench sets $work and $user.
# shellcheck disable=SC2016 # The cluster's shell expands these.

# Prints the daemon's peak memory in KiB, and the clock ticks that it and its children have used.
daemon_usage() {
    yard queue exec --on ctl -- sh -c 'cd "/proc/$(systemctl show --value -p MainPID slurmyard-daemon)"
        awk "/^VmHWM/ { print \$2 }" status; awk "{ print \$14 + \$15 + \$16 + \$17 }" stat' | xargs
}

fill_queue() { # jobs
    quietly yard queue exec --user u1 -- sh -c 'seq "$1" | xargs -P 4 -I{} sbatch -Q --hold -o /dev/null -J job{} --wrap true' sh "$1"
}

queue_commands() { # name
    local command
    for command in status plan tenants doctor; do measure "$command$1" yard queue "$command"; done
    measure "backup$1" yard queue backup --out "$work/backups/"
}

bench_queue() {
    local memory before after command
    printf '%s\n' 'cluster.name = "queue"' "$user" 'nodesets.cpu = { static = 2, cpus = 8, memory = "4GiB" }' \
        'partitions.ci = { nodesets = ["cpu"], isolate = "user" }' >"$work/queue.toml"
    quietly yard queue up
    fill_queue 5000
    for _ in $(seq "$ROUNDS"); do queue_commands 5000; done
    fill_queue 45000
    [ "$(yard queue exec -- sh -c 'squeue -h -o %i | wc -l')" = 50000 ]
    sleep 30
    read -r _ before < <(daemon_usage)
    sleep 90
    read -r memory after < <(daemon_usage)
    report "50,000 jobs: the daemon's peak memory" "$((memory * 1024 / 1000000))" MB 80
    report "50,000 jobs: the daemon's share of a core" "$(awk "BEGIN { print ($after - $before) / 90 }")" % 5
    for _ in $(seq "$ROUNDS"); do queue_commands 50000; done
    for command in status: plan: tenants: doctor: backup:10; do
        report "50,000 jobs: ${command%:*}" "$(median "${command%:*}50000")" s "${command#*:}"
        report "  against a tenth as many" "$(ratio "${command%:*}50000" "${command%:*}5000")" times 10
    done
    quietly yard queue down --purge
}
