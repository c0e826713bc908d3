#!/bin/sh
# Builds and loads NVIDIA's driver from packages that are installed. The note says which were last loaded.
set -eu
verb=$1 packages=${2:-}
note=/var/lib/slurmyard/nvidia-packages

unload() {
    for module in nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia nouveau; do
        [ ! -d "/sys/module/$module" ] || rmmod "$module" || return
    done
}

case $verb in
check)
    [ -e /proc/driver/nvidia/version ]
    [ "$(cat "$note")" = "$packages" ]
    # It fails once an upgrade has put the libraries ahead of the loaded module.
    nvidia-smi -L
    ;;
load)
    kernel=$(uname -r)
    if command -v dkms >/dev/null; then
        if [ -e "/lib/modules/$kernel/build/Makefile" ]; then
            true
        elif command -v apt-get >/dev/null; then
            apt-get -qy update
            DEBIAN_FRONTEND=noninteractive apt-get -qy -oDPkg::Lock::Timeout=600 install --no-remove "linux-headers-$kernel"
        else
            dnf -y install "kernel-devel-$kernel"
        fi
        dkms autoinstall -k "$kernel"
    fi
    if ! nvidia-smi -L >/dev/null 2>&1; then
        holders=
        for unit in nvidia-persistenced nvidia-fabricmanager nvidia-dcgm; do
            if systemctl --quiet is-active $unit; then
                holders="$holders $unit"
                systemctl stop $unit
            fi
        done
        problem=
        unload || problem="the old driver is in use: reboot this node, and run up again"
        { modprobe nvidia && modprobe nvidia-uvm; } ||
            problem=${problem:-"the driver does not load: with Secure Boot, its key must be enrolled"}
        for unit in $holders; do systemctl start "$unit" || true; done
        [ -z "$problem" ] || { echo "$problem" >&2 && exit 1; }
        nvidia-smi -L
    fi
    echo "$packages" >"$note"
    ;;
forget)
    # Packages are never removed, and the kernel loads the driver by itself while they are there.
    rm -f "$note"
    ;;
esac
