#!/bin/sh
# Installs Grafana from its maker's repository with apt or dnf, or forgets that repository.
set -eu
key=/etc/apt/keyrings/slurmyard-grafana.asc
list=/etc/apt/sources.list.d/slurmyard-grafana.list
repo=/etc/yum.repos.d/slurmyard-grafana.repo
case $1 in
    apt)
        curl -fsS --max-time 120 --create-dirs -o $key https://apt.grafana.com/gpg.key
        chmod 755 "${key%/*}"
        echo "deb [signed-by=$key] https://apt.grafana.com stable main" >$list
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends grafana
        ;;
    dnf)
        printf '%s\n' '[slurmyard-grafana]' name=Grafana baseurl=https://rpm.grafana.com gpgcheck=1 repo_gpgcheck=1 \
            gpgkey=https://rpm.grafana.com/gpg.key >$repo
        dnf install --assumeyes grafana
        ;;
    forget) rm -f $key $list $repo ;;
esac
