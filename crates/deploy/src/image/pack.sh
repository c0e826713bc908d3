#!/bin/sh
# Writes the root that it runs in to /run/out/disk.raw, which boots by BIOS and by UEFI.
# It works on plain files, and so needs no loop device.
set -eu
out=/run/out disk=/run/out/disk.raw grub=/usr/lib/grub
# In MiB: 1 is the BIOS's boot loader, then comes EFI's partition, and the root is last, so that it can grow.
efi_start=2 root_start=128

# What only a sandbox's machines want.
for unit in console-getty.service dpkg-db-backup.timer fstrim.timer getty.target ldconfig.service \
    systemd-journal-catalog-update.service systemd-logind.service systemd-sysusers.service \
    systemd-update-done.service; do
    rm -f "/etc/systemd/system/$unit"
done
rm -f /etc/apt/apt.conf.d/50slurmyard-sandbox /etc/slurmyard-image /usr/local/bin/slurmyard /usr/sbin/policy-rc.d /etc/hosts
printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf

options='console=tty0 console=ttyS0,115200'
printf '%s\n' 'LABEL=slurmyard-root / ext4 defaults,errors=remount-ro 0 1' >>/etc/fstab
mkdir -p /boot/grub /etc/default/grub.d
printf 'GRUB_TIMEOUT=0\nGRUB_CMDLINE_LINUX="%s"\n' "$options" >/etc/default/grub.d/image.cfg
cp -r $grub/i386-pc /boot/grub/
# Debian keeps these two links on its newest kernel.
test -e /vmlinuz
test -e /initrd.img
printf '%s\n' "linux /vmlinuz root=LABEL=slurmyard-root ro $options" 'initrd /initrd.img' boot >/boot/grub/grub.cfg

# Without what is mounted in it.
mkdir /run/root
mount --bind / /run/root
used=$(du -sxm /run/root | cut -f1)
# Google takes only whole GiB.
gib=$(((used * 5 / 4 + root_start + 512) / 1024 + 1))
root_size=$((gib * 1024 - root_start - 1))
truncate --size=${gib}G $disk
sfdisk --quiet --no-reread --no-tell-kernel $disk <<END
label: gpt
${disk}1: start=${root_start}MiB, size=${root_size}MiB, type=0FC63DAF-8483-4772-8E79-3D69D8477DE4
${disk}14: start=1MiB, size=1MiB, type=21686148-6449-6E6F-744E-656564454649
${disk}15: start=${efi_start}MiB, size=$((root_start - efi_start))MiB, type=C12A7328-F81F-11D2-BA4B-00A0C93EC93B
END
mkfs.ext4 -q -F -L slurmyard-root -E offset=$((root_start << 20)),nodiscard -d /run/root $disk ${root_size}M

put() { dd of=$disk conv=notrunc,sparse status=none "$@"; }
find_root='search --no-floppy --label slurmyard-root --set=root'

# shellcheck disable=SC2016 # GRUB expands it.
printf '%s\n' "$find_root" 'set prefix=($root)/boot/grub' 'configfile $prefix/grub.cfg' >$out/grub.cfg
mkfs.vfat -C -n EFI $out/efi $(((root_start - efi_start) * 1024)) >/dev/null
mmd -i $out/efi ::EFI ::EFI/BOOT ::EFI/debian
mcopy -i $out/efi /usr/lib/shim/shimx64.efi.signed ::EFI/BOOT/BOOTX64.EFI
mcopy -i $out/efi $grub/x86_64-efi-signed/grubx64.efi.signed ::EFI/BOOT/grubx64.efi
mcopy -i $out/efi $out/grub.cfg ::EFI/debian/grub.cfg
put if=$out/efi bs=1M seek=$efi_start

# What grub-bios-setup does to a device: the first sector names sector 2048, which names 2049.
grub-mkimage --format=i386-pc --prefix='(hd0,gpt1)/boot/grub' --output=$out/core.img biosdisk part_gpt ext2
put if=$grub/i386-pc/boot.img bs=440 count=1
put if=$out/core.img bs=1M seek=1
printf '\000\010' | dd of=$disk conv=notrunc status=none bs=1 seek=$((0x5c))
printf '\001\010' | dd of=$disk conv=notrunc status=none bs=1 seek=$(((1 << 20) + 0x1f4))
rm $out/efi $out/core.img $out/grub.cfg
