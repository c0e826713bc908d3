#!/bin/sh
# Installs the host keys in the tar file on standard input. The operator's login outlives sshd's reload.
set -e
new=/etc/ssh/slurmyard-new-keys
rm -rf $new
mkdir -m 700 $new
tar -xzp -C $new
sync -f $new
mv $new/ssh_host_* /etc/ssh
rmdir $new
! command -v restorecon >/dev/null || restorecon -R /etc/ssh
systemctl try-reload-or-restart ssh.service 2>/dev/null || systemctl try-reload-or-restart sshd.service
