# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the tests of the MPI layer share. They tell that it ran by libucc's counters.

# shellcheck disable=SC2034 # The tests use it.
readonly LAYER_DIR=$APPS_DIR/layer
# libucc's names for the collectives that the layer takes.
readonly COLLECTIVES=(barrier bcast allreduce reduce reduce_scatter reduce_scatterv allgather
    allgatherv alltoall alltoallv gather gatherv scatter scatterv)

export UCC_COUNTERS=y

# logged COMMAND...: runs a job, and leaves its output in job.out as well as in the case's log.
logged() {
    local status=0
    "$@" >job.out 2>&1 || status=$?
    grep -v -e 'ucc counters: ' -e '^expect: ' job.out
    [ "$status" = 0 ] || exit "$status"
}

# counted COLLECTIVE: how many libucc ran in the last job, on all ranks together.
counted() {
    awk -v kind="$1" 'sub(/.*ucc counters: /, "") && NF == 3 && $1 == kind { posts += $3 }
        END { print posts + 0 }' job.out
}

# expect_at_least COUNT COLLECTIVE...
expect_at_least() {
    local kind
    for kind in "${@:2}"; do
        [ "$(counted "$kind")" -ge "$1" ] ||
            die "libucc ran $kind $(counted "$kind") times, and not $1 or more"
    done
}

# expect_exactly COUNT COLLECTIVE...
expect_exactly() {
    local kind
    for kind in "${@:2}"; do
        [ "$(counted "$kind")" = "$1" ] ||
            die "libucc ran $kind $(counted "$kind") times, and not $1"
    done
}

# expect_each at_least|exactly COUNT: the same, of every collective.
expect_each() {
    "expect_$1" "$2" "${COLLECTIVES[@]}"
}
