#!/bin/sh
# Usage: remove-secrets.sh check|remove MUNGE_KEY STATE_COPY...
# Removes the cluster's munge key, which has the digest in $KEY_DIGEST, and any copy of the cluster's state.
# A munge key of the site's own is left alone.

verb=$1 key=$2
shift 2
if [ -e "$key" ]; then
    digest=$(sha256sum <"$key")
    if [ "${digest%% *}" = "$KEY_DIGEST" ]; then
        [ "$verb" = remove ]
        if systemctl -q is-active munge; then systemctl stop munge; fi
        rm -f -- "$key"
    fi
fi
for copy; do
    if [ -e "$copy" ]; then
        [ "$verb" = remove ]
        rm -f -- "$copy"
    fi
done
