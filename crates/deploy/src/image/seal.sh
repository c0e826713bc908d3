#!/bin/sh
# Takes out of a layer whatever identifies a machine, or is a secret of one, and what a build leaves lying.
set -eu
rm -f /etc/munge/munge.key /etc/ssh/ssh_host_* /etc/hostname /var/lib/dbus/machine-id \
    /etc/ssl/private/ssl-cert-snakeoil.key /etc/ssl/certs/ssl-cert-snakeoil.pem /var/lib/dkms/mok.* \
    /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /etc/nvme/hostid /etc/nvme/hostnqn \
    /etc/iscsi/initiatorname.iscsi /etc/.resolv.conf.systemd-resolved.bak
[ ! -s /etc/machine-id ] || : >/etc/machine-id
# With the applier's ledger, a machine would remove the image's files as no longer wanted.
find /var/lib/slurmyard /var/lib/apt/lists /tmp /var/tmp -mindepth 1 -delete
find /var/cache/apt -type f -delete
find /var/log -type f -size +0 -exec truncate --size=0 {} +
