#!/bin/sh
# Prints the id of the current boot, or fails while the machine is still booting.
if ! systemctl is-system-running | grep -Eqx 'running|degraded'; then
    echo the node is still booting >&2
    exit 1
fi
cat /proc/sys/kernel/random/boot_id
