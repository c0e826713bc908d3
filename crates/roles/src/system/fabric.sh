#!/bin/sh
# Gives this node its address on the fabric. Takes `up` or `check` with INTERFACE ADDRESS [MTU], `down` or `redo`.
set -eu
verb=$1 interface=${2:-} address=${3:-} mtu=${4:-}
# Only what is noted here is ours to take back.
added=/run/slurmyard-fabric.address
old_mtu=/run/slurmyard-fabric.mtu
asked_mtu=/run/slurmyard-fabric.asked

mtu_now() { ip -oneline link show dev "$interface" | sed 's/.* mtu \([0-9]*\) .*/\1/'; }
has_address() { ip -oneline address show dev "$interface" up | grep -qF " $address "; }
# IPoIB silently lowers an MTU to the subnet manager's, so asking again would change nothing.
is_capped() {
    grep -qsxF "$interface $mtu" $asked_mtu && [ "$(mtu_now)" -lt "$mtu" ] &&
        ip -oneline link show dev "$interface" | grep -q link/infiniband
}

case $verb in
check)
    has_address
    if [ -n "$mtu" ]; then [ "$(mtu_now)" = "$mtu" ] || is_capped; else [ ! -e $old_mtu ]; fi
    [ ! -e $added ] || [ "$(cat $added)" = "$interface $address" ]
    ;;
redo)
    systemctl daemon-reload
    systemctl restart slurmyard-fabric || { journalctl --no-pager --output=cat --lines=6 --unit=slurmyard-fabric >&2 && exit 1; }
    ;;
up)
    # A card's firmware takes a while after its driver has loaded.
    waited=0
    until ip link show dev "$interface" >/dev/null 2>&1; do
        [ $((waited += 1)) -le 60 ] || { echo "there is no interface $interface: is its driver in kernel_modules?" && exit 1; }
        sleep 1
    done
    if [ -n "$mtu" ]; then
        echo "$interface $(mtu_now)" >$old_mtu
        ip link set dev "$interface" mtu "$mtu"
        echo "$interface $mtu" >$asked_mtu
    fi
    ip link set dev "$interface" up
    if ! has_address; then
        echo "$interface $address" >$added
        ip address add "$address" dev "$interface"
    fi
    ;;
down)
    # The interface may have gone.
    if [ -e $added ] && read -r interface address <$added; then
        ip address delete "$address" dev "$interface" || true
    fi
    if [ -e $old_mtu ] && read -r interface mtu <$old_mtu; then
        ip link set dev "$interface" mtu "$mtu" || true
    fi
    rm -f $added $old_mtu $asked_mtu
    ;;
esac
