# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the tests of the embedders suite share. They tell that Laneway carried a job's messages by
# libucp's counters.

# Those of mpi/, grouped by launch.
# shellcheck disable=SC2034 # The tests use it.
readonly FAMILIES=(point_to_point+matching datatypes+collectives threads one_sided)

export UCX_STATS_DEST=file:$WORKDIR/counters.%p

# job COMMAND...: as `logged`, with fresh counters.
job() {
    rm -f counters.*
    logged "$@"
}

# carriers TRANSPORT: how many ranks of the last job have sent over it.
carriers() {
    grep -sl "^# $1, " counters.* | wc -l
}

# expect_carried RANKS [TRANSPORT]: by default, tcp if UCX_TLS names it, and otherwise shm.
expect_carried() {
    local transport=shm
    [[ ${UCX_TLS-} != tcp* ]] || transport=tcp
    transport=${2:-$transport}
    [ "$(carriers "$transport")" -ge "$1" ] ||
        die "$(carriers "$transport") ranks sent over $transport, and not $1 or more"
}
