#!/bin/sh
# Waits until chrony has the controller's time.
# usage: sh -e wait-for-clock.sh CONTROLLER TRIES

for _ in $(seq "$2"); do
    chronyc burst 4/8 >/dev/null || true
    if chronyc waitsync 10 1 0 1 >/dev/null; then exit; fi
done
chronyc -n sources
echo "$1 does not give the time: is UDP port 123 open there?"
exit 1
