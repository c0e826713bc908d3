#!/bin/sh
# Archives the configuration, munge key and queue of a Slurm that is about to be adopted.
# usage: sh -e back-up-old-slurm.sh ARCHIVE

umask 077
mkdir -p "${1%/*}"
state=$(sed -n 's/^[[:space:]]*StateSaveLocation=\([^[:space:]#]*\).*/\1/Ip' /etc/slurm/*.conf 2>/dev/null | tail -n 1)
# tar exits with 1 if a file changed meanwhile, as the queue's files do.
tar -czf "$1.new" --ignore-failed-read /etc/slurm /etc/munge /etc/default/slurmd ${state:+"$state"} || [ $? = 1 ]
mv --backup=numbered "$1.new" "$1"
