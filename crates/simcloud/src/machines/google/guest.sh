#!/bin/sh
# Stands in for Google's guest environment.
# usage: guest.sh METADATA_SERVER boot|watch|startup-script|shutdown-script
set -eu
server=$1 job=$2
state=/var/lib/simcloud-guest

# ask PATH [CURL_OPTION...]
ask() {
    path=$1
    shift
    curl -sf --noproxy '*' --max-time 70 --retry 5 --retry-connrefused -H 'Metadata-Flavor: Google' "$@" \
        "http://$server/computeMetadata/v1/instance/$path"
}

# Gives each user of `ssh-keys` those keys and sudo, and takes both from any who is no longer there.
set_users() {
    status=0
    ask attributes/ssh-keys >"$state/keys" || status=$?
    # 22 says that there are none.
    [ $status = 0 ] || [ $status = 22 ] || return 0
    sed -n 's/^\([a-z_][-a-z0-9_.]*\):.*/\1/p' "$state/keys" | sort -u >"$state/users.new"
    # Google's agent asks for no system ids, so they get the first from 1000.
    for group in google-sudoers docker lxd; do
        getent group $group >/dev/null || groupadd $group
    done
    sort -u "$state/users" "$state/users.new" | while read -r user; do
        id "$user" >/dev/null 2>&1 || useradd -m -s /bin/bash -p '*' "$user"
        folder=$(getent passwd "$user" | cut -d: -f6)/.ssh
        install -d -m 700 -o "$user" "$folder"
        {
            sed '/^# Added by Google$/,+1d' "$folder/authorized_keys" 2>/dev/null || true
            sed -n "s/^$user:/# Added by Google\n/p" "$state/keys"
            echo
        } | sed '/^$/d' >"$state/authorized"
        install -m 600 -o "$user" "$state/authorized" "$folder/authorized_keys.new"
        mv "$folder/authorized_keys.new" "$folder/authorized_keys"
    done
    gpasswd -M "$(paste -sd, "$state/users.new")" google-sudoers
    mv "$state/users.new" "$state/users"
}

case $job in
    boot)
        mkdir -p "$state"
        touch "$state/users"
        for kind in ed25519 ecdsa; do
            key=/etc/ssh/ssh_host_${kind}_key
            [ -s "$key.pub" ] || { rm -f "$key" && ssh-keygen -q -t $kind -N '' -f "$key"; }
            read -r type blob _ <"$key.pub"
            # This is refused unless the VM has `enable-guest-attributes`.
            ask "guest-attributes/hostkeys/$type" -X PUT --data-binary "$blob" || true
        done
        set_users
        ;;
    watch)
        seen=none
        while :; do
            now=$(ask "attributes/?recursive=true&wait_for_change=true&timeout_sec=60&last_etag=$seen" \
                -o /dev/null -D - | sed -n 's/^ETag: \([0-9a-f]*\).*/\1/Ip')
            if [ -z "$now" ]; then
                sleep 1
            elif [ "$now" != "$seen" ]; then
                seen=$now
                set_users
            fi
        done
        ;;
    *)
        script=/run/simcloud-$job
        (umask 077 && ask "attributes/$job" >"$script") || exit 0
        chmod 700 "$script"
        {
            status=0
            # Bash runs a file that names no interpreter.
            bash -c "$script" 2>&1 </dev/null || status=$?
            echo "exit status $status"
        } | sed -u "s/^/$job: /" | tee -a /dev/ttyS0
        ;;
esac
