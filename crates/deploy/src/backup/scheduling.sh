#!/bin/bash
# `pause` has the next slurmctld start no job, and forget ended ones at once.
# `resume` restarts such a slurmctld as usual.
# `is-paused` prints "yes" between the two.
set -euo pipefail
# Not in /run: the pause must outlast a reboot.
drop_in=/etc/systemd/system/slurmctld.service.d/90-slurmyard-restore.conf
# Slurm looks for its other files beside this one.
conf=/etc/slurm/slurmyard-restore.conf

case $1 in
pause)
    mkdir -p "${drop_in%/*}" "${conf%/*}"
    printf '%s\n' 'Include /etc/slurm/slurm.conf' \
        'SchedulerParameters=sched_interval=-1,bf_interval=-1,nohold_on_prolog_fail' 'MinJobAge=2' >"$conf"
    printf '[Service]\nEnvironment=SLURM_CONF=%s\n' "$conf" >"$drop_in"
    systemctl daemon-reload
    ;;
is-paused)
    [ ! -e "$conf" ] || echo yes
    ;;
resume)
    rm -f "$drop_in"
    systemctl daemon-reload
    systemctl restart slurmctld
    rm "$conf"
    ;;
esac
