/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Windows that Open MPI 4 allocates within a node. It prefers osc/rdma for them, where version 5
 * prefers osc/sm, which is about twice as fast. The layer has it take osc/sm, and makes up for what
 * that lacks in version 4:
 *
 *   - It puts each rank's memory right behind the last one's, with no alignment.
 *   - It miscounts the completions of an epoch that was posted with MPI_MODE_NOCHECK.
 *   - Its calls make no progress, so a rank that polls a window would serve no message.
 *
 * On any other MPI these calls only pass through.
 */
#include <mpi/layer.h>

enum {
    WINDOWS_CALLS_A_PROGRESS = 16
};

static __thread unsigned calls __attribute__((tls_model("initial-exec")));

static int take_allocate(mpi_link_t *link, const mpi_word_t *args)
{
    mpi_word_t own[MPI_MAX_ARGS] = {args[0], args[1], 0, args[3], args[4], args[5]};
    mpi_handle_t given = mpi_handle(args[2]);

    if (!mpi_layer.shares_windows || given == 0 ||
        (given == mpi_library.abi.info_null ? pmpi.Info_create(&own[2])
                                            : pmpi.Info_dup(given, &own[2])) != MPI_SUCCESS) {
        return mpi_link_forward(link, args);
    }

    pmpi.Info_set(own[2], "alloc_shared_noncontig", "true");
    int error = mpi_link_forward(link, own);
    pmpi.Info_free(&own[2]);
    return error;
}

/* Both sides of an epoch must give this assertion or neither, so both can do without it. */
static int take_epoch(mpi_link_t *link, const mpi_word_t *args)
{
    mpi_word_t dropped = mpi_layer.shares_windows ? (mpi_word_t)mpi_library.abi.mode_nocheck : 0;
    const mpi_word_t own[MPI_MAX_ARGS] = {args[0], args[1] & ~dropped, args[2]};

    return mpi_link_forward(link, own);
}

static int take_polling(mpi_link_t *link, const mpi_word_t *args)
{
    if (mpi_layer.shares_windows && ++calls % WINDOWS_CALLS_A_PROGRESS == 0) {
        mpi_library.abi.progress();
    } else if (mpi_layer.active && !mpi_layer.shares_windows) {
        mpi_link_shortcut(link);
    }
    return mpi_link_forward(link, args);
}

MPI_DEFINE(Win_allocate, 6, take_allocate)
MPI_DEFINE(Win_post, 3, take_epoch)
MPI_DEFINE(Win_start, 3, take_epoch)
MPI_DEFINE_WITH_SHORTCUT(Win_test, 2, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_sync, 1, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_flush, 2, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_flush_all, 1, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_flush_local, 2, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_flush_local_all, 1, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_unlock, 2, take_polling)
MPI_DEFINE_WITH_SHORTCUT(Win_unlock_all, 1, take_polling)
