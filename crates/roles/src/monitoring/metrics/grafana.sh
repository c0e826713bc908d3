#!/bin/sh
# Installs Grafana from its maker's repository with apt or dnf, checks that install, or forgets that repository.
set -eu
key=/etc/apt/keyrings/slurmyard-grafana.asc
list=/etc/apt/sources.list.d/slurmyard-grafana.list
repo=/etc/yum.repos.d/slurmyard-grafana.repo
case $1 in
    check)
        [ -d /usr/share/grafana ]
        # apt refuses the repository once its key has expired.
        [ ! -e $key ] || gpg --no-options --no-keyring --trust-model always --with-colons --show-keys $key | grep -q '^pub:[^er]'
        ;;
    apt)
        curl -fsS --max-time 120 --create-dirs -o $key.new https://apt.grafana.com/gpg.key
        mv $key.new $key
        chmod 755 "${key%/*}"
        echo "deb [signed-by=$key] https://apt.grafana.com stable main" >$list
        [ ! -d /usr/share/grafana ] || exit 0
        # Only an install can itself wait for another apt.
        tries=0
        until apt-get update -oDir::Etc::SourceList=$list -oDir::Etc::SourceParts=- -oAPT::Get::List-Cleanup=0; do
            [ $((tries += 1)) -lt 30 ] || exit 1
            sleep 10
        done
        DEBIAN_FRONTEND=noninteractive apt-get -oDPkg::Lock::Timeout=600 install --yes --no-install-recommends grafana
        ;;
    dnf)
        printf '%s\n' '[slurmyard-grafana]' name=Grafana baseurl=https://rpm.grafana.com gpgcheck=1 repo_gpgcheck=1 \
            gpgkey=https://rpm.grafana.com/gpg.key >$repo
        dnf install --assumeyes grafana
        ;;
    forget) rm -f $key $list $repo ;;
esac
