/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeping the MPI's progress going while a rank waits for libucc, and the other way round.
 *
 * The standard has no call for progress alone. Testing a request that never completes comes
 * closest: unlike a probe, it runs every part of the MPI, and costs the same whatever messages
 * wait.
 */
#include <mpi/layer.h>

#include <sched.h>

static mpi_handle_t endless;
static atomic_flag testing = ATOMIC_FLAG_INIT;

static int endless_query(void *state, void *status)
{
    return MPI_SUCCESS;
}

static int endless_free(void *state)
{
    return MPI_SUCCESS;
}

static int ignore_cancel(void *state, int complete)
{
    return MPI_SUCCESS;
}

int mpi_request_start(int (*query)(void *state, void *status), int (*release)(void *state),
                      void *state, mpi_handle_t *request)
{
    return pmpi.Grequest_start(query, release, ignore_cancel, state, request);
}

void mpi_progress_init(void)
{
    mpi_request_start(endless_query, endless_free, NULL, &endless);
}

void mpi_progress_cleanup(void)
{
    pmpi.Grequest_complete(endless);
    pmpi.Request_free(&endless);
}

/* Only one thread at a time may test a request, and one is enough. */
void mpi_progress(void *unused)
{
    int done;

    if (mpi_library.abi.progress != NULL) {
        mpi_library.abi.progress();
    } else if (!mpi_layer.threaded) {
        pmpi.Test(&endless, &done, mpi_library.abi.status_ignore);
    } else if (!atomic_flag_test_and_set_explicit(&testing, memory_order_acquire)) {
        pmpi.Test(&endless, &done, mpi_library.abi.status_ignore);
        atomic_flag_clear_explicit(&testing, memory_order_release);
    }
}

int mpi_maximise(mpi_handle_t comm, int *values, int count)
{
    const mpi_abi_t *abi = &mpi_library.abi;
    void *in_place = (void *)abi->in_place;
    mpi_handle_t maximum = abi->ops[MPI_OP_MAX];
    mpi_handle_t request = 0;
    int error;

    if (abi->serve_libucc != NULL) {
        abi->serve_libucc(true);
        error = pmpi.Allreduce(in_place, values, count, abi->int_type, maximum, comm);
        abi->serve_libucc(false);
        return error;
    }

    error = pmpi.Iallreduce(in_place, values, count, abi->int_type, maximum, comm, &request);
    for (int done = 0; error == MPI_SUCCESS && !done;) {
        mpi_context_progress();
        error = pmpi.Test(&request, &done, abi->status_ignore);
        if (!done) {
            sched_yield();
        }
    }
    return error;
}
