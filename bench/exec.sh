# shellcheck shell=bash
# One command on many SSH nodes, against ClusterShell's clush with the same fan-out and SSH configuration.
# shellcheck disable=SC2154 # scripts/bench sets $work.

bench_exec() {
    local nodes=${EXEC_NODES:-80}
    need clustershell
    start_site "$nodes"
    quietly yard site up
    local ours=(yard site exec --on cpu --fanout 64 -- uname -r)
    local theirs=(clush -b -S --nostdin --fanout 64 --user root --options "-F $work/ssh.conf" -w "n[1-$nodes]" uname -r)
    quietly "${ours[@]}"
    quietly "${theirs[@]}"
    # Turn about, so that both meet the same machine.
    for _ in $(seq "$ROUNDS"); do
        measure exec "${ours[@]}" </dev/null
        grep -qF "n[1-$nodes] ($nodes): exit 0" "$work/log"
        measure clush "${theirs[@]}"
        grep -qF "n[1-$nodes] ($nodes)" "$work/log"
    done
    quietly yard machines down --purge
    report "clush -b on $nodes nodes" "$(median clush)" s
    report "exec on $nodes nodes" "$(median exec)" s
    report "exec against clush" "$(ratio exec clush)" times 1
}
