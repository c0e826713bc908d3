# shellcheck shell=bash
# A cluster of many users, each with an SSH key and a group, five to an account.
# shellcheck disable=SC2154 # scripts/bench sets $work.

user_line() { echo "users.u$1 = { accounts = ['a$((($1 + 4) / 5))'], groups = ['g$(($1 % 20))'], ssh_keys = ['$key'] }"; }

users_round() { # how many
    local number submitted started
    {
        printf '%s\n' 'cluster.name = "people"' "nodesets.cpu = { static = 1, burst = 1, memory = '1GiB' }"
        for number in $(seq "$1"); do user_line "$number"; done
    } >"$work/people.toml"
    measure "first$1" yard people up
    measure "again$1" yard people up
    grep -q 'nothing to change' "$work/log"
    read -r submitted started < <(timed_job people sbatch people-cpu-1)
    note "cold$1" "$started - $submitted"
    user_line $(($1 + 1)) >>"$work/people.toml"
    measure "more$1" yard people up
    quietly yard people down --purge
}

bench_users() {
    local key
    ssh-keygen -q -t ed25519 -N '' -C '' -f "$work/key"
    key=$(cat "$work/key.pub")
    for _ in $(seq "$ROUNDS"); do
        users_round 4
        users_round 500
        users_round 5000
    done
    local step most what
    for step in first:20:"first up" again:0.5:"nothing to change" more:2:"one more user"; do
        IFS=: read -r step most what <<<"$step"
        report "5,000 users: $what" "$(median "${step}5000")" s "$most"
        report "  against a tenth as many" "$(ratio "${step}5000" "${step}500")" times 10
    done
    report "floor: a cold node's first job, 4 users" "$(median cold4)" s
    report "  more with 5,000 users" "$(awk "BEGIN { print $(median cold5000) - $(median cold4) }")" s 1
}
