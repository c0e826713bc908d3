#!/bin/sh
# What Google's agent leaves to the image. usage: gce-guest boot | disk DEVICE
set -eu
PATH=/usr/sbin:/usr/bin
case $1 in
    boot)
        # It exits with 1 if there is no room to grow into.
        growpart "/dev/$(lsblk -ndo PKNAME "$(findmnt -no SOURCE /)")" 1 || [ $? = 1 ]
        resize2fs "$(findmnt -no SOURCE /)"
        name=$(curl -fsS --noproxy '*' --max-time 10 --retry 30 --retry-delay 1 --retry-all-errors \
            -H 'Metadata-Flavor: Google' http://169.254.169.254/computeMetadata/v1/instance/hostname)
        hostnamectl hostname "${name%%.*}"
        ;;
    disk)
        # The vendor's part of the namespace's description holds JSON.
        nvme id-ns --raw-binary "$2" | tail -c +385 | tr -d '\0' |
            sed -n 's/.*"device_name": *"\([-A-Za-z0-9_]*\)".*/\1/p' | grep .
        ;;
esac
