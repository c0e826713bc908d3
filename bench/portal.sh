# shellcheck shell=bash disable=SC2154 # scripts/bench sources this, and sets $work.
# The portal's job list, with 100,000 jobs in accounting and 50 viewers.

readonly PORTAL_JOBS=100000 PORTAL_VIEWERS=50 PORTAL_SECONDS=20

portal_curl() { curl --silent --insecure --noproxy '*' --cookie "$work/jar" "$@"; }

# An administrator, who sees every job.
portal_log_in() {
    local link
    link=$(yard portal portal login --user u1)
    portal_origin=${link%/*}
    portal_key=$(portal_curl --fail --cookie-jar "$work/jar" --header "origin: $portal_origin" \
        --data "{\"link\": \"${link#*#}\"}" "$portal_origin/api/login" | jq -r .key)
}

# Copies the probe job's record. The copies ended over the last 20 days.
portal_fill_accounting() { # how many
    yard portal exec --on ctl -- mariadb slurm_acct_db <<END
CREATE TEMPORARY TABLE copies AS SELECT job.*, seq FROM (SELECT * FROM portal_job_table LIMIT 1) job, seq_1_to_$1;
UPDATE copies SET job_db_inx = 1000000 + seq, id_job = 100000 + seq, state = IF(seq % 10, 3, 5),
    job_name = CONCAT(ELT(1 + seq % 3, 'align', 'train', 'mesh'), '-', seq),
    time_submit = UNIX_TIMESTAMP() - 3600 - ($1 - seq) * 1700000 DIV $1, time_eligible = time_submit,
    time_start = time_submit + 5, time_end = time_submit + 600;
ALTER TABLE copies DROP seq;
INSERT INTO portal_job_table SELECT * FROM copies;
END
}

# Each viewer keeps a connection, and goes round the first page, a search, a filter and a late page.
portal_view() { # name, viewers, requests each, and curl's options
    local viewer request viewers=() queries=('' 'text=train-7' 'phase=failed' 'page=1500')
    for viewer in $(seq "$2"); do
        for request in $(seq "$3"); do
            echo "url = $portal_origin/api/jobs?${queries[(viewer + request) % 4]}"
            echo "output = /dev/null"
        done >"$work/urls.$viewer"
    done
    for viewer in $(seq "$2"); do
        (sleep "$(awk "BEGIN { print $viewer / $2 }")" &&
            portal_curl --config "$work/urls.$viewer" --header "x-portal-key: $portal_key" "${@:4}" \
                --write-out '%{http_code} %{time_total}\n' >"$work/answers.$viewer") &
        viewers+=($!)
    done
    wait "${viewers[@]}"
    sort -gk2 "$work"/answers.* | awk -v wanted=$(($2 * $3)) '$1 == 200 { time[++count] = $2 }
        END { if (count != wanted) exit 1; print 1000 * time[int(count * 0.95 + 0.5)] }' >>"$work/$1.times"
    rm "$work"/answers.*
}

# Runs a command, and notes how many of Slurm's commands were started in a second meanwhile, on any host.
portal_count_calls() { # name, command...
    local start=$EPOCHREALTIME
    yard portal exec -- truncate --size=0 /home/calls
    "${@:2}"
    yard portal exec -- cat /home/calls | awk "END { print NR / ($EPOCHREALTIME - $start) }" >>"$work/$1.times"
}

bench_portal() {
    need curl
    local host try listed
    printf '%s\n' 'cluster.name = "portal"' 'nodesets.cpu = { static = 1, memory = "1GiB" }' "$user" \
        'hosts.login.roles = ["login", "portal"]' 'portal.admins = ["u1"]' >"$work/portal.toml"
    quietly yard portal up
    for host in ctl login; do
        yard portal exec --on $host -- sh -e <<'END'
install -m 666 /dev/null /home/calls
for name in sacct sacctmgr scontrol sinfo squeue sstat; do
    printf '#!/bin/sh\necho >>/home/calls\nexec /usr/bin/%s "$@"\n' $name | install /dev/stdin /usr/local/sbin/$name
done
[ ! -d /var/lib/mysql/slurm_acct_db ] || timeout 120 sh -c 'until sacct -anX | grep -q COMPLETED; do sleep 1; done'
END
    done
    portal_fill_accounting $PORTAL_JOBS
    yard portal exec -- systemctl restart slurmyard-portal
    sleep 2
    portal_log_in
    for try in $(seq 300); do
        listed=$(portal_curl --header "x-portal-key: $portal_key" "$portal_origin/api/jobs" | jq .total)
        [ "$listed" -le $PORTAL_JOBS ] || break
        [ "$try" -lt 300 ] || { echo "the portal lists only $listed jobs" >&2 && return 1; }
        sleep 1
    done
    for _ in $(seq "$ROUNDS"); do
        portal_count_calls calls-one portal_view one 1 $PORTAL_SECONDS --rate 1/s
        portal_count_calls calls-many portal_view many $PORTAL_VIEWERS $PORTAL_SECONDS --rate 1/s
        portal_view flat-out $PORTAL_VIEWERS 20
    done
    report "portal job list, 100,000 jobs, 1 viewer (p95)" "$(median one)" ms
    report "portal job list, 50 viewers, each once a second" "$(median many)" ms 100
    report "portal job list, 50 viewers who never pause" "$(median flat-out)" ms
    report "Slurm calls, 1 viewer" "$(median calls-one)" "a s"
    report "Slurm calls, 50 viewers against 1" "$(ratio calls-many calls-one)" times 1.1
    # shellcheck disable=SC2016 # The host's shell expands it.
    report "portal front's memory" "$(yard portal exec -- sh -c 'ps -o rss= -p $(systemctl show -P MainPID slurmyard-portal)' |
        awk '{ print $1 / 1024 }')" MiB
    quietly yard portal down --purge
}
