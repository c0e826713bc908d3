# shellcheck shell=bash
# Every command and portal route on a usual cluster, and on one with ten times as much of everything.
# shellcheck disable=SC2154 # scripts/bench sets $work and $user, and portal.sh the portal's address and key.
# shellcheck disable=SC2016 # The cluster's shell expands these.

grown_cluster() { # factor
    local n
    printf '%s\n' 'cluster.name = "portal"' "$user" 'nodesets.cpu = { static = 1, memory = "1GiB" }' \
        'partitions.ci = { nodesets = ["cpu"], isolate = "user", default = true }' \
        'hosts.ctl.roles = ["control", "monitor"]' 'hosts.login.roles = ["login", "portal"]' 'portal.admins = ["u1"]'
    # The part `scale` has more nodes than a sandbox can hold.
    for n in $(seq $((10 * $1))); do
        echo "nodesets.s$n = { burst = 1, cpus = 1, memory = '1GiB' }"
        echo "partitions.p$n.nodesets = ['s$n']"
    done
    for n in $(seq $((3 * $1))); do echo "shares.d$n.path = '/data$n'"; done
    for n in $(seq $((100 * $1))); do echo "users.m$n.accounts = ['a$((n % (20 * $1)))']"; done
}

route() { # path, then curl's options
    portal_curl --fail --show-error --header "x-portal-key: $portal_key" --header "origin: $portal_origin" "${@:2}" "$portal_origin/api/$1"
}
lists_jobs() { [ "$(route jobs | jq .total)" -ge "$1" ]; }

growth_round() { # factor
    local job step
    grown_cluster "$1" >"$work/portal.toml"
    measure "first up.$1" yard portal up
    job=$(yard portal exec --user u1 -- sbatch --parsable --wait --wrap 'echo done')
    eventually yard portal exec --user u1 -- sh -c 'sacct -nXj "$1" | grep COMPLETED' sh "$job"
    portal_fill_accounting $((20000 * $1))
    quietly yard portal exec --user u1 -- sh -ec 'mkdir many; cd many; seq $(($1 * 5000)) | xargs touch
        seq $(($1 * 500)) | xargs -P 4 -I{} sbatch -Q --hold --wrap true' sh "$1"
    yard portal exec -- systemctl restart slurmyard-portal
    sleep 2
    portal_log_in
    eventually lists_jobs $((20500 * $1))
    for _ in $(seq "$ROUNDS"); do
        for step in check plan up status doctor tenants "tenants --audit --since 30d" "report $job" "explain portal-s1-0" \
            "logs slurmctld" "exec -- true" "rollout status" "portal login --user u1"; do
            # shellcheck disable=SC2086 # A step is several words.
            measure "${step/$job/JOB}.$1" yard portal $step
        done
        measure "render.$1" yard portal render --out "$work/rendered"
        measure "backup.$1" yard portal backup --out "$work/backups/"
        rm -r "$work/rendered" "$work/backups"
        for step in me overview alerts apps checks nodes/portal-cpu-0{,/charts} jobs 'jobs?text=train-7' "jobs/$job"{,/output,/charts,/report}; do
            step=${step//\// }
            measure "GET ${step/ $job/ JOB}.$1" route "${step// //}"
        done
        measure "POST files.$1" route files --data '{"do": "list", "path": "/home/u1/many"}'
        measure "POST jobs.$1" route jobs --data "{\"once\": \"${EPOCHREALTIME/.}\", \"script\": \"#!/bin/sh\", \"directory\": \"/home/u1\"}"
    done
    measure "down.$1" yard portal down --purge
}

bench_growth() {
    need curl
    local step
    growth_round 1
    growth_round 10
    for step in "$work"/*.10.times; do
        step=$(basename "$step" .10.times)
        report "ten times the size: $step" "$(median "$step.10")" s
        report "  against the usual size" "$(ratio "$step.10" "$step.1")" times 10
    done
}
