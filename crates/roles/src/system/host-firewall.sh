#!/bin/sh
# Has the machine's own firewalld or ufw accept the cluster's machines. Only rules with our mark are ever removed.
# usage: host-firewall.sh check|apply|remove [ADDRESS | NETWORK | name=HOST | dev=INTERFACE]...

set -efu
export LC_ALL=C
verb=$1
shift

# A failed lookup stops the script, as it would otherwise shut a machine out.
resolve() {
    for source; do
        case $source in
            name=*) found=$(getent ahosts "${source#*=}") || { echo "can't resolve ${source#*=}" >&2 && exit 1; } ;;
            dev=*) found=$(ip -oneline route show dev "${source#*=}" scope link) || exit 1 ;;
            *) found=$source ;;
        esac
        echo "${found%% *}"
    done
}

# Prints `add ZONE SOURCE` and `remove ZONE SOURCE`, from the zones that this command lists.
zone_changes() {
    listing=$("$@" --list-all-zones) || exit 1
    echo "$listing" | awk -v zones="$zones" '
        BEGIN { split(ENVIRON["wanted"], list, "\n"); for (i in list) if (list[i] != "") wanted[list[i]] }
        /^[^ \t]/ { zone = $1 }
        $1 == "target:" && $2 != "ACCEPT" && index(" " zones " ", " " zone " ") { filters[zone] }
        NF == 6 && $2 == "priority=\"6817\"" && $4 == "source" && $6 == "accept" {
            split($5, quoted, "\"")
            if (quoted[2] in wanted) has[zone, quoted[2]]; else print "remove", zone, quoted[2]
        }
        END { for (zone in filters) for (source in wanted) if (!((zone, source) in has)) print "add", zone, source }'
}

update_zones() {
    changes=$(zone_changes "$@")
    [ -n "$changes" ] || return 0
    [ "$verb" != check ] || exit 1
    # Sorted, additions come first, so no machine is ever shut out.
    echo "$changes" | cut -d' ' -f1,2 | sort -u | while read -r action zone; do
        echo "$changes" | awk -v action="$action" -v zone="$zone" '$1 == action && $2 == zone {
            printf "--%s-rich-rule=rule priority=6817 family=%s source address=%s accept\n", $1, $3 ~ /:/ ? "ipv6" : "ipv4", $3
        }' | xargs -d '\n' "$@" --zone="$zone" >/dev/null
    done
}

# It is never reloaded, which would drop the rules that the site has not saved.
update_firewalld() {
    command='firewall-offline-cmd'
    ! systemctl -q is-active firewalld || command='firewall-cmd'
    listing=$($command --list-all-zones)
    zones=$(echo "$listing" | awk '/^[^ \t]/ { zone = $1 } $1 ~ /^(interfaces|sources):$/ && NF > 1 { printf "%s ", zone }')
    zones=$zones$($command --get-default-zone)
    update_zones $command
    [ $command != firewall-cmd ] || update_zones $command --permanent
}

# ufw would overwrite a rule of the site's for the same source, so such a rule stands in for ours.
update_ufw() {
    listing=$(ufw show added)
    changes=$(echo "$listing" | awk -v mark="'slurmyard'" '
        BEGIN { split(ENVIRON["wanted"], list, "\n"); for (i in list) if (list[i] != "") wanted[list[i]] }
        $3 == "from" && (NF == 4 || $5 == "comment") { has[$4]; if ($6 == mark && !($4 in wanted)) print "remove", $4 }
        END { for (source in wanted) if (!(source in has)) print "add", source }')
    [ -n "$changes" ] || return 0
    [ "$verb" != check ] || exit 1
    echo "$changes" | sort | while read -r action source; do
        case $action in
            add) ufw allow from "$source" comment slurmyard ;;
            remove) ufw delete allow from "$source" ;;
        esac >/dev/null </dev/null
    done
}

# One that starts only at the next boot counts too.
is_on() {
    case $1 in
        firewalld) systemctl -q is-active firewalld || systemctl -q is-enabled firewalld ;;
        ufw) grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf ;;
    esac
}

for firewall in firewalld ufw; do
    command -v $firewall >/dev/null || continue
    [ "$verb" = remove ] || is_on $firewall || continue
    wanted=$(resolve "$@")
    export wanted
    case $firewall in
        firewalld) update_firewalld ;;
        ufw) update_ufw ;;
    esac
done
