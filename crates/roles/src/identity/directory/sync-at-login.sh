#!/bin/sh
# Syncs an LDAP user's home and accounts as they log in. The machine's own users never wait for this.

getent -s files passwd -- "$PAM_USER" >/dev/null ||
    systemd-cat -t slurmyard-directory timeout -k 1 15 @BINARY@ internal sync-directory --user="$PAM_USER"
