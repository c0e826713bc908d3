#!/bin/sh
# Makes a Debian machine that has Slurm's programs pass for AlmaLinux, with the real dnf and rpm.
# It serves empty RPMs under the real names on port 8080, and prints the key that signs OpenHPC's.
set -eu
exec 3>&1 >&2
apt-get -qq update
apt-get -qq install --no-install-recommends dnf dnf-plugins-core rpm createrepo-c gpg gpg-agent iproute2 \
    slurmrestd slurm-wlm-jwt-plugin
for name in system openhpc; do gpg --batch --passphrase '' --quick-generate-key $name rsa2048; done
mkdir -p /srv/www /etc/rpm /etc/yum.repos.d /etc/dnf/plugins /etc/dnf/vars /etc/my.cnf.d
gpg --export --armor system >/srv/key
gpg --export --armor openhpc >&3
echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros

# usage: publish FOLDER SOURCE VERSION [SUBPACKAGE]...
publish() {
    folder=/srv/www/$1 source=$2 version=$3
    shift 3
    {
        printf 'Name: %s\nVersion: %s\nRelease: 1.el9\nSummary: -\nLicense: MIT\nBuildArch: noarch\n' "$source" "$version"
        printf '%%description\n%%files\n'
        for name; do
            printf '%%package -n %s\nSummary: -\nRequires: %s = %s-1.el9\n' "$name" "$source" "$version"
            printf '%%description -n %s\n%%files -n %s\n' "$name" "$name"
        done
        # Like the real one, it adds EPEL.
        [ "$source" != epel-release ] ||
            printf '%%post -p <lua>\nos.rename("/srv/epel.repo", "/etc/yum.repos.d/epel.repo")\n'
    } >/srv/spec
    rpmbuild --quiet -bb --define "_rpmdir $folder" /srv/spec
}
at() { echo "alma/9/$1/$(uname -m)/os"; }
for name in iproute logrotate openssh-clients openssh-server sudo tar python3-dnf-plugin-versionlock; do
    publish "$(at BaseOS)" $name 1
done
for name in gcc glibc-devel mariadb mariadb-server munge openmpi openmpi-devel xorg-x11-xauth; do
    publish "$(at AppStream)" $name 1
done
publish "$(at CRB)" pmix-devel 1
publish "$(at CRB)" munge-devel 1
publish "$(at extras)" epel-release 9
publish epel htop 1
for version in 24.11.5 24.11.10 25.05.1; do
    publish openhpc slurm-ohpc $version slurm-slurmctld-ohpc slurm-slurmd-ohpc slurm-slurmdbd-ohpc \
        slurm-pam_slurm-ohpc slurm-ohpc-slurmrestd
done
find /srv/www/alma /srv/www/epel -name '*.rpm' -exec rpmsign --define '_gpg_name system' --addsign {} +
rpmsign --define '_gpg_name openhpc' --addsign /srv/www/openhpc/*/*.rpm
for folder in /srv/www/alma/9/*/*/os /srv/www/epel /srv/www/openhpc; do createrepo_c --quiet "$folder"; done
systemd-run --quiet python3 -m http.server --bind 127.0.0.1 --directory /srv/www 8080

# The stock repositories lead nowhere, so only `mirror` can serve them.
repository() { printf '[%s]\nname=%s\n%s\nenabled=%s\ngpgcheck=1\ngpgkey=file:///srv/key\n' "$1" "$1" "$2" "$3"; }
nowhere=mirrorlist=http://127.0.0.1:8080/nowhere
{
    for id in baseos appstream extras; do repository $id $nowhere 1; done
    repository crb $nowhere 0
} >/etc/yum.repos.d/almalinux.repo
repository epel baseurl=http://127.0.0.1:8080/epel 1 >/srv/epel.repo
repository "codeready-builder-for-rhel-9-$(uname -m)-rpms" "baseurl=http://127.0.0.1:8080/$(at CRB)" 0 >/srv/redhat.repo
echo 9 >/etc/dnf/vars/releasever
printf '[main]\nenabled=1\nlocklist=/etc/dnf/plugins/versionlock.list\n' >/etc/dnf/plugins/versionlock.conf
touch /etc/dnf/plugins/versionlock.list
# Debian turns on a plugin that Red Hat does not install.
printf '[main]\nenabled=0\n' >/etc/dnf/plugins/local.conf

# Where Red Hat keeps what `up` configures.
echo '!includedir /etc/my.cnf.d/' >>/etc/mysql/mariadb.cnf
systemctl disable ssh
sed -e '/^Alias=/d' -e '/^RuntimeDirectoryMode=/a RuntimeDirectoryPreserve=yes' /usr/lib/systemd/system/ssh.service \
    >/etc/systemd/system/sshd.service
systemctl daemon-reload
systemctl stop ssh
systemctl start sshd
rm /etc/debian_version /etc/os-release
printf 'ID="almalinux"\nVERSION_ID="9.6"\n' >/etc/os-release
