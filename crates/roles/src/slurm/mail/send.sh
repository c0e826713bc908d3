#!/bin/sh
# Slurm calls this with `-s SUBJECT RECIPIENTS`. The user chooses both, so neither is trusted.
set -euf
export PATH=/usr/bin:/bin LC_ALL=C
from='' domain=''
subject=$(printf %s "$2" | tr '\000-\037\177' ' ' | cut -c 1-700)
list=$3

set --
IFS=,
for name in $list; do
    case $name in
    '' | [-@]* | *@ | *@*@* | *[!A-Za-z0-9._+=@-]*) echo "job ${SLURM_JOB_ID-}: a recipient is not a mail address" >&2 ;;
    *@*) set -- "$@" "$name" ;;
    *) set -- "$@" "$name@$domain" ;;
    esac
done
[ $# -gt 0 ] || exit 1

header() {
    case $subject in
    *[!\ -~]* | *=\?*)
        # Each encoded word must hold whole characters, and stay under 76 bytes.
        printf '%s\n' "$subject" | iconv -c -f UTF-8 -t UTF-8 | LC_ALL=C.UTF-8 grep -aoE '.{1,11}' |
            while IFS= read -r part; do printf ' =?UTF-8?B?%s?=\n' "$(printf %s "$part" | base64)"; done
        ;;
    *) printf ' %s\n' "$subject" ;;
    esac
}

field() {
    [ -z "$2" ] || printf '%-11s%s\n' "$1:" "$(printf %s "$2" | tr '\000-\037\177' ' ' | cut -c 1-900)"
}

{
    printf 'From: %s\nTo: %s\nSubject:' "$from" "$*"
    header
    printf 'Auto-Submitted: auto-generated\nMIME-Version: 1.0\n'
    printf 'Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n'
    field Cluster "${SLURM_CLUSTER_NAME-}"
    field Job "${SLURM_JOB_ID-}"
    field Name "${SLURM_JOB_NAME-}"
    field Event "${SLURM_JOB_MAIL_TYPE-}"
    field State "${SLURM_JOB_STATE-}"
    field Nodes "${SLURM_JOB_NODELIST-}"
    field 'Run time' "${SLURM_JOB_RUN_TIME-}"
} | deliver
