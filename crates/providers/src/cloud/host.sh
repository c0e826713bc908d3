#!/bin/sh
# A host's start-up script: lets the operator in, and mounts the disks that outlive the VM.
set -eu
trap '[ $? = 0 ] || : >/run/slurmyard-host-failed' EXIT

put() {
    mkdir -p "${1%/*}"
    cat >"$1.new"
    chmod "$2" "$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

# @FIRST@
# Root's is the one home that no share covers.
put /etc/ssh/sshd_config.d/10-slurmyard-operator.conf 644 <<'END'
PermitRootLogin prohibit-password
END
systemctl --no-block try-reload-or-restart ssh.service 2>/dev/null ||
    systemctl --no-block try-reload-or-restart sshd.service

put /usr/local/sbin/slurmyard-disks 755 <<'END'
@DISKS@
END
# On later boots, services start long before this script does.
put /etc/systemd/system/slurmyard-disks.service 644 <<'END'
[Unit]
Description=The disks that outlive this VM
DefaultDependencies=no
Wants=local-fs-pre.target
Before=local-fs-pre.target
After=systemd-remount-fs.service systemd-udev-trigger.service

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=30min
ExecStart=/usr/local/sbin/slurmyard-disks

[Install]
WantedBy=local-fs.target
RequiredBy=slurmctld.service slurmdbd.service mariadb.service nfs-server.service
END
systemctl --quiet enable slurmyard-disks.service
/usr/local/sbin/slurmyard-disks
