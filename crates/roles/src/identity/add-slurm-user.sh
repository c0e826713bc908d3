#!/bin/sh
# Creates the user and the group slurm.
# usage: sh -e add-slurm-user.sh UID

getent group slurm >/dev/null || groupadd --system --gid "$1" slurm
useradd --system -l --uid "$1" --gid slurm --home-dir /nonexistent --shell /usr/sbin/nologin slurm
