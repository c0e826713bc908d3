# shellcheck shell=bash disable=SC2154 # scripts/bench sets `work`.
# pingmatrix in rounds against each pair in turn, and the analysis of a large cluster.

# name, node count, pace
verify_matrix() {
    # Pairs that share two cores may well be found slow, which is not what is measured here.
    yard verify verify pingmatrix --quick --json --nodes "n[1-$2]" --pace "$3" >"$work/run.json" 2>"$work/log" ||
        [ -s "$work/run.json" ] || { cat "$work/log" >&2 && return 1; }
    jq -e '.figures[] | select(.name == "rounds").value' "$work/run.json" >>"$work/$1-rounds.times"
    jq -e '.figures[] | select(.name == "time in rounds").value' "$work/run.json" >>"$work/$1.times"
}

bench_verify() {
    local links nodes name
    printf '%s\n' 'cluster.name = "verify"' 'nodesets.cpu = { names = "n[1-16]", memory = "1GiB" }' \
        'verify = { bandwidth_tolerance = 100, latency_tolerance = 1_000_000 }' >"$work/verify.toml"
    quietly yard verify up
    # Unlimited, the host's cores are the network. Limited, each node's link is, as on real machines.
    for links in unlimited 400mbit; do
        [ $links = unlimited ] ||
            quietly yard verify exec -- srun --nodes=16 --mpi=none \
                tc qdisc add dev eth0 root tbf rate $links burst 128k latency 100ms
        for nodes in 4 8 16; do
            name=matrix-$links-$nodes
            for _ in $(seq "$ROUNDS"); do
                verify_matrix "$name" $nodes together
                verify_matrix "$name-turns" $nodes in-turn
            done
            report "pingmatrix, $nodes nodes, $links: $(median "$name-rounds" | cut -d. -f1) rounds" "$(median "$name")" s
            report "  each pair in turn: $(median "$name-turns-rounds" | cut -d. -f1) rounds" "$(median "$name-turns")" s
            report "  in turn against in rounds" "$(ratio "$name-turns" "$name")" times
        done
    done
    quietly yard verify down --purge

    for _ in $(seq "$ROUNDS"); do
        measure analysis "$VERIFY_BENCH" 2000 50 "$work/report.html"
    done
    report "analysis and report of 2,000 nodes" "$(median analysis)" s 5
}
