#!/bin/sh
# Runs slurmyard in an overlay on a root. It is the first process of namespaces of its own.
# usage: enter.sh FOLDER LOWER BINARY ARGUMENT...
set -eu
cd "$1"
lower=$2 binary=$3
shift 3
# Held until all in here has ended.
exec 9>busy
flock 9

# Short names, so that no path has to be quoted for overlayfs. With these options, upper has whole files.
mount --bind "$lower" lower
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,index=off,metacopy=off,redirect_dir=off overlay root
mount -t proc proc root/proc
mount -o bind,ro root/proc/sys root/proc/sys
mount -t sysfs -o ro sysfs root/sys
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
for device in full null random urandom zero; do
    touch root/dev/$device
    mount --bind /dev/$device root/dev/$device
done
mkdir -m 1777 root/dev/shm root/run/lock
mkdir root/dev/pts root/run/out
mount -t devpts -o newinstance,ptmxmode=666 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
ln -s /proc/self/fd root/dev/fd
ln -s fd/0 root/dev/stdin
ln -s fd/1 root/dev/stdout
ln -s fd/2 root/dev/stderr
mount --bind out root/run/out
touch root/run/slurmyard
mount -o bind,ro "$binary" root/run/slurmyard
echo localhost >/proc/sys/kernel/hostname

# This computer's way to the mirror, which is kept in memory: a proxy's address may hold a password.
lend() {
    cat >"root/run/${1##*/}"
    ln -sf "/run/${1##*/}" "root$1"
}
{ cat /etc/resolv.conf 2>/dev/null || true; } | lend /etc/resolv.conf
{ cat /etc/hosts 2>/dev/null || true; } | lend /etc/hosts
{
    echo 'Acquire::Languages "none";'
    [ -z "${http_proxy:-}" ] || echo "Acquire::http::Proxy \"$http_proxy\";"
    [ -z "${https_proxy:-}" ] || echo "Acquire::https::Proxy \"$https_proxy\";"
    for name in $(echo "${no_proxy:-}" | tr -c '[:alnum:].-' ' '); do
        echo "Acquire::http::Proxy::$name \"DIRECT\"; Acquire::https::Proxy::$name \"DIRECT\";"
    done
    # The layer is synced once, when it is whole.
    echo 'Dpkg::Options:: "--force-unsafe-io";'
} | lend /etc/apt/apt.conf.d/50slurmyard-sandbox
printf '#!/bin/sh\nexit 101\n' | lend /usr/sbin/policy-rc.d
chmod 755 root/run/policy-rc.d

# Not by exec: systemctl tells a chroot by the first process's root.
chroot root /run/slurmyard "$@"
