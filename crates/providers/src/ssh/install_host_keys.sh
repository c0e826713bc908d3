#!/bin/sh
# Installs the host keys in the tar file on standard input. The operator's login outlives sshd's reload.
set -e
new=/etc/ssh/slurmyard-new-keys
rm -rf $new
mkdir -m 700 $new
if command -v tar >/dev/null; then
    tar -xzp -C $new
else
    # A minimal Red Hat has no tar yet, but has Python for dnf. The filter keeps the keys' group.
    python3 -c 'import sys, tarfile
keys = tarfile.open(fileobj=sys.stdin.buffer, mode="r|gz")
keys.extraction_filter = lambda member, path: member
keys.extractall(sys.argv[1])' $new
fi
sync -f $new
mv $new/ssh_host_* /etc/ssh
rmdir $new
! command -v restorecon >/dev/null || restorecon -R /etc/ssh
systemctl try-reload-or-restart ssh.service 2>/dev/null || systemctl try-reload-or-restart sshd.service
