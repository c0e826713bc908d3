#!/bin/sh
# Written by slurmyard. Makes Slurm's log files writable, and rotates those that nothing else does.
# usage: log-files LIST create|check|apply, where each line of LIST is "UNIT USER KEEP PATH"
set -eu
list=$1 verb=$2
rotation=/etc/logrotate.d/slurmyard-log-files

# Calls its argument for each log, with $unit, $user, $keep and $path set.
each() {
    while read -r unit user keep path; do
        case $path in *%h*) path=${path%%\%h*}$(uname -n | cut -d. -f1)${path#*%h} ;; esac
        "$1" </dev/null
    done <"$list"
}

can_write() { runuser -u "$user" -- test -w "$1"; }

check() { can_write "$path" || exit 1; }

create() {
    ! can_write "$path" || return 0
    # The daemon's user tries first, since root may be nobody on a share.
    # shellcheck disable=SC2016
    if ! runuser -u "$user" -- sh -c 'umask 077 && : >>"$1"' sh "$path" 2>/dev/null; then
        (umask 022 && mkdir -p "${path%/*}/")
        [ -e "$path" ] || (umask 077 && set -C && : >"$path")
        [ ! -f "$path" ] || chown -h "$user:" "$path"
    fi
    if [ ! -f "$path" ] || ! can_write "$path"; then
        echo "$unit runs as $user, and can't write its log $path: let $user enter the folders above it, or choose another file" >&2
        exit 1
    fi
}

# logrotate refuses a log that two of its files name, and the site's own rule may keep it longer.
find_rotated() {
    conf=$(mktemp)
    printf 'taboopat + %s\ninclude /etc/logrotate.conf\n' "${rotation##*/}" >"$conf"
    # It also fails for a mistake in any other program's rule.
    said=$(logrotate --debug "$conf" 2>&1) || true
    rm -f "$conf"
    case $said in
        *"Handling "*) ;;
        *) echo "logrotate can't read its configuration: $said" >&2 && exit 1 ;;
    esac
    rotated=$(printf '%s\n' "$said" | sed -n 's/^considering log //p')
}

rule() {
    ! printf '%s\n' "$rotated" | grep -qxF -- "$path" || return 0
    rotated=$(printf '%s\n' "$rotated" "$path")
    rotator=root
    if can_write "${path%/*}/"; then rotator=$user; fi
    cat <<END
"$(printf '%s\n' "$path" | sed 's/[[*?]/[&]/g')" {
  su $rotator $(id -gn "$rotator")
  create 0600 $user $(id -gn "$user")
  compress
  delaycompress
  missingok
  notifempty
  rotate $keep
  size 5M
  postrotate
    systemctl kill --kill-who=main -s USR2 $unit 2>/dev/null || true
  endscript
}
END
}

rules() {
    echo "# Written by slurmyard. Change the cluster file and run \`slurmyard up\`."
    each rule
}

case $verb in
    create)
        each create
        ;;
    check)
        each check
        find_rotated
        [ "$(rules)" = "$(cat "$rotation")" ]
        ;;
    apply)
        each create
        find_rotated
        # logrotate skips a name that ends in ~.
        (umask 022 && rules >"$rotation~")
        mv "$rotation~" "$rotation"
        ;;
esac
