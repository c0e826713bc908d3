#!/bin/sh
# Succeeds if any of the LDAP servers lets its base be read. The password is on standard input.
# usage: sh -e check.sh CA_FILE USE_TLS BASE BIND_DN URI...

export LDAPTLS_CACERT="$1" LDAPTLS_REQCERT=demand
tls=$2 base=$3 name=$4 password=$(cat)
shift 4
for uri; do
    set -- -x -LLL -o nettimeout=10 -l 10 -H "$uri" -b "$base" -s base
    case $tls,$uri in true,ldap:*) set -- "$@" -ZZ ;; esac
    [ -z "$name" ] || set -- "$@" -D "$name" -y /dev/stdin
    said=$(printf %s "$password" | ldapsearch "$@" 1.1 2>&1) && exit
    printf '%s: %s\n' "$uri" "$said"
done
echo "no server of [directory] can be read: check uris, ca_file, base, bind_dn and password"
exit 1
