#!/bin/bash
# Prints each public host key on a line, and then both halves of all keys as a tar file in base64.
set -euo pipefail
cd /etc/ssh
cut -d' ' -f1,2 ssh_host_*_key.pub
tar -chz ssh_host_*_key ssh_host_*_key.pub | base64 --wrap=0
