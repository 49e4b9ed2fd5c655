# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Builds a small cluster out of namespaces. Each host has its own network, name, process ids, /sys
# and /dev/shm. The caller is the login node: it holds the bridges and runs mpirun, but no rank.
#
# The caller must be process 1 of its own pid, mount and network namespaces. Nothing then reaches
# the machine's network, and the whole cluster ends with the caller.

HOSTS=(host1 host2 host3)

# need COMMAND...: a step of the set-up, which the kernel may refuse.
need() {
    "$@" || cannot "refused: $*"
}

# in_cluster ARGUMENT...: runs the calling script again as such a process, with more arguments.
in_cluster() {
    local alone=(unshare --net --mount --pid --fork --kill-child --mount-proc)
    need "${alone[@]}" true
    timed "${alone[@]}" bash "$SCRIPT" "$PREFIX" "$WORKDIR" "$@"
}

pid_of() {
    cat "$CLUSTER_DIR/$1.pid"
}

# on HOST COMMAND...: runs a command with a host's view of the network.
on() {
    nsenter --target "$(pid_of "$1")" --net --mount "${@:2}"
}

# on_each COMMAND...: a step of the set-up on every host, with @ standing for the host's number.
on_each() {
    local host
    for host in "${HOSTS[@]}"; do
        need on "$host" "${@//@/${host#host}}"
    done
}

start_host() {
    local host=$1 ready=$CLUSTER_DIR/$1.ready
    mkfifo "$ready"
    # shellcheck disable=SC2016 # The host's shell expands $0.
    unshare --net --uts --ipc --mount --pid --fork --mount-proc sh -c '
        echo "$0" >/proc/sys/kernel/hostname || hostname "$0" || exit
        mount -t sysfs sysfs /sys && mount -t tmpfs tmpfs /dev/shm && ip link set lo up &&
            echo ready && exec sleep infinity' "$host" >"$ready" &
    read -r <"$ready" || cannot "cannot make the namespaces of a host"
    grep -lsP "^PPid:\t$!\$" /proc/[0-9]*/status | cut -d/ -f3 >"$CLUSTER_DIR/$host.pid"
}

# add_network INTERFACE: gives each host that interface, plugged into a new bridge, br-INTERFACE.
add_network() {
    local host
    need ip link add name "br-$1" up type bridge
    for host in "${HOSTS[@]}"; do
        need ip link add name "$host-$1" master "br-$1" up type veth \
            peer name "$1" netns "$(pid_of "$host")"
    done
    on_each ip link set dev "$1" up
}

# add_dead_end INTERFACE: gives each host an interface that has a carrier and leads nowhere.
add_dead_end() {
    on_each ip link add name "$1-end" up type veth peer name "$1"
    on_each ip link set dev "$1" up
}

# start_hosts: hosts with loopback only.
start_hosts() {
    local host
    CLUSTER_DIR=$(mktemp -d "$WORKDIR/cluster.XXXXXX")
    export CLUSTER_DIR
    need ip link set lo up
    for host in "${HOSTS[@]}"; do
        start_host "$host"
    done
}

# add_main_network 4|6: eth0, which the login node is on too, and to which the host names belong.
add_main_network() {
    local stem=192.0.2. options=(/24) host
    if [ "$1" = 6 ]; then
        stem=2001:db8:: options=(/64 nodad)
    fi
    add_network eth0
    on_each ip address add "$stem@${options[0]}" dev eth0 "${options[@]:1}"
    need ip address add "${stem}100${options[0]}" dev br-eth0 "${options[@]:1}"
    {
        echo "127.0.0.1 localhost"
        echo "${stem}100 $(uname -n)"
        for host in "${HOSTS[@]}"; do
            echo "$stem${host#host} $host"
        done
    } >"$CLUSTER_DIR/hosts"
    need mount --bind "$CLUSTER_DIR/hosts" /etc/hosts
    on_each mount --bind "$CLUSTER_DIR/hosts" /etc/hosts
}

# add_delay MICROSECONDS [FLOW_MEGABITS]: puts WORKDIR/relay (relay.c) between host2 and the main
# network. Without it, connect() has finished when it returns, as on no real network.
add_delay() {
    need ip link add name relayed master br-eth0 up type veth peer name relay
    need ip link set dev relay arp off up
    need ip link set dev host2-eth0 arp off nomaster
    need "$WORKDIR/relay" host2-eth0 relay "$1" "${2-0}"
}

# set_sysctl NAME VALUE: sets /proc/sys/net/NAME on every host.
set_sysctl() {
    on_each sh -c "echo $2 >/proc/sys/net/$1"
}

# filter_input RULE: on every host, applies an nftables rule to the packets that arrive.
filter_input() {
    have nft || cannot "nftables is not installed"
    on_each nft "add table inet test
        add chain inet test input { type filter hook input priority 0; }
        add rule inet test input $1"
}

# counted HOST packets|bytes: the counter in that rule.
counted() {
    on "$1" nft list table inet test | sed -n "s/.*counter.* $2 \([0-9]*\).*/\1/p"
}

# sent HOST INTERFACE, received HOST INTERFACE: bytes.
sent() {
    on "$1" cat "/sys/class/net/$2/statistics/tx_bytes"
}

received() {
    on "$1" cat "/sys/class/net/$2/statistics/rx_bytes"
}
