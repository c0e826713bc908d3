#!/bin/sh
# A new machine's start-up script: writes the agent's files, downloads slurmyard from a controller, and starts the agent.
# A cloud's templates hold the text below, so any change to it replaces machines.

set -eu
umask 022
mkdir -p /etc/slurmyard
@FILES@
fetch() {
    for controller in $CONTROLLERS; do
        curl -fsS --noproxy '*' --connect-timeout 5 --max-time 600 --local-port 600-1023 --cacert @CA@ \
            --connect-to "::$controller:@PORT@" -o @BINARY@.new https://@NAME@/slurmyard && return
    done
    return 1
}
if [ ! -x @BINARY@ ]; then
    for _ in $(seq 600); do fetch && break; rm -f @BINARY@.new; sleep 1; done
    chmod 755 @BINARY@.new
    sync
    mv @BINARY@.new @BINARY@
fi
systemctl enable --now --no-block @AGENT@
