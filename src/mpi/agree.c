/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finding out whether all ranks have the layer. A collective cannot do that, because a rank that
 * lacks the layer would not join it. So messages go along the edges of a binary tree:
 *
 *   hello   both ways. A neighbour that has sent none by the deadline counts as missing.
 *   up      the flags of the sender's subtree, or 0 if a neighbour is missing
 *   down    the result
 *
 * A rank waits without a timeout only for a neighbour whose hello has arrived. One that has timed
 * out may merely be late, so it is still sent its messages, and the receives from it stay posted.
 *
 * A rank without the layer never receives its two messages. Where the MPI allows it, they are of a
 * kind that the program's own receives cannot match.
 */
#include <mpi/layer.h>

#include <ucs/log/log.h>
#include <ucs/sys/clock.h>

#include <sched.h>

enum {
    CHILDREN = 2,
    PUBLIC_TAG = 32749 /* for an MPI with no private tag; it is valid in every MPI */
};

/* Ranks leave MPI_Init nearly together, unless many of them share a core. */
#define HELLO_TIMEOUT_SECONDS(ranks) (5 + ((ranks) < 1600 ? (ranks) / 16.0 : 100))

typedef struct {
    int value;
    bool pending;
    mpi_handle_t request;
} message_t;

typedef struct {
    int rank; /* -1 if there is none */
    bool answered;
    message_t hello_in, flags_in, hello_out, flags_out;
} neighbour_t;

/* The parent comes last. MPI may use these buffers until it ends. */
static neighbour_t neighbours[CHILDREN + 1];
static int tag;

static void post_receive(message_t *message, int rank)
{
    const mpi_abi_t *abi = &mpi_library.abi;
    int error = abi->has_partitioned
                    ? pmpi.Precv_init(&message->value, 1, 1, abi->int_type, rank, tag,
                                      abi->comm_world, abi->info_null, &message->request)
                    : pmpi.Irecv(&message->value, 1, abi->int_type, rank, tag, abi->comm_world,
                                 &message->request);

    message->pending = error == MPI_SUCCESS;
    if (message->pending && abi->has_partitioned) {
        pmpi.Start(&message->request);
    }
}

static void post_send(message_t *message, int rank, int value)
{
    const mpi_abi_t *abi = &mpi_library.abi;

    message->value = value;
    int error = abi->has_partitioned
                    ? pmpi.Psend_init(&message->value, 1, 1, abi->int_type, rank, tag,
                                      abi->comm_world, abi->info_null, &message->request)
                    : pmpi.Isend(&message->value, 1, abi->int_type, rank, tag, abi->comm_world,
                                 &message->request);
    message->pending = error == MPI_SUCCESS;
    if (message->pending && abi->has_partitioned) {
        pmpi.Start(&message->request);
        pmpi.Pready(0, message->request);
    }
}

static bool await(message_t *message, double deadline)
{
    while (message->pending) {
        /*
         * Read the clock before testing, so that a suspended rank still sees what arrived
         * meanwhile.
         */
        bool is_late = ucs_clock_seconds() > deadline;
        int done = 0;
        if (pmpi.Test(&message->request, &done, mpi_library.abi.status_ignore) != MPI_SUCCESS ||
            done) {
            message->pending = false;
            if (mpi_library.abi.has_partitioned) {
                pmpi.Request_free(&message->request);
            }
        } else if (is_late) {
            return false;
        } else {
            sched_yield();
        }
    }
    return true;
}

static void greet(int rank, int size)
{
    double deadline = ucs_clock_seconds() + HELLO_TIMEOUT_SECONDS(size);

    for (int i = 0; i <= CHILDREN; i++) {
        neighbour_t *neighbour = &neighbours[i];
        int64_t other = i < CHILDREN ? (int64_t)rank * CHILDREN + 1 + i
                        : rank != 0  ? (rank - 1) / CHILDREN
                                     : size;
        neighbour->rank = other < size ? (int)other : -1;
        if (neighbour->rank >= 0) {
            post_receive(&neighbour->hello_in, neighbour->rank);
            post_receive(&neighbour->flags_in, neighbour->rank);
            post_send(&neighbour->hello_out, neighbour->rank, 0);
        }
    }
    for (int i = 0; i <= CHILDREN; i++) {
        neighbours[i].answered =
            neighbours[i].rank >= 0 && await(&neighbours[i].hello_in, deadline);
    }
}

/* Returns the neighbour's flags, or 0 if it is missing. */
static int await_flags(neighbour_t *neighbour)
{
    return neighbour->answered && await(&neighbour->flags_in, __builtin_inf())
               ? neighbour->flags_in.value
               : 0;
}

static int exchange(int flags)
{
    neighbour_t *parent = &neighbours[CHILDREN];

    for (int i = 0; i < CHILDREN; i++) {
        flags &= neighbours[i].rank >= 0 ? await_flags(&neighbours[i]) : -1;
    }
    if (parent->rank >= 0) {
        post_send(&parent->flags_out, parent->rank, parent->answered ? flags : 0);
        flags = await_flags(parent);
    }
    for (int i = 0; i < CHILDREN; i++) {
        if (neighbours[i].rank >= 0) {
            post_send(&neighbours[i].flags_out, neighbours[i].rank, flags);
        }
    }
    for (int i = 0; i <= CHILDREN; i++) {
        if (neighbours[i].answered) {
            await(&neighbours[i].hello_out, __builtin_inf());
            await(&neighbours[i].flags_out, __builtin_inf());
        }
    }
    return flags;
}

/* Only one neighbour of a missing rank warns: its parent, or rank 1 for the root. */
static void report_missing(int rank)
{
    for (int i = 0; i <= CHILDREN; i++) {
        if (neighbours[i].rank >= 0 && !neighbours[i].answered && (i < CHILDREN || rank == 1)) {
            ucs_warn("rank %d does not have Laneway's MPI layer, so collectives stay with the MPI; "
                     "start such a job with laneway-run --mpi-collectives",
                     neighbours[i].rank);
            return;
        }
    }
}

/* A build of the MPI may check arguments whatever its switch says. */
static void choose_tag(void)
{
    const mpi_abi_t *abi = &mpi_library.abi;
    message_t probe = {0};

    tag = abi->private_tag;
    if (abi->checks_arguments != NULL) {
        post_receive(&probe, abi->proc_null);
    }
    tag = probe.pending ? tag : PUBLIC_TAG;
    await(&probe, __builtin_inf());
}

unsigned mpi_agree(unsigned flags)
{
    bool unused = false;
    bool *checks = mpi_library.abi.checks_arguments ?: &unused;
    bool checked = *checks;
    int rank;
    int size;

    pmpi.Comm_rank(mpi_library.abi.comm_world, &rank);
    pmpi.Comm_size(mpi_library.abi.comm_world, &size);
    *checks = false;
    choose_tag();
    greet(rank, size);
    flags = (unsigned)exchange((int)flags);
    *checks = checked;
    report_missing(rank);
    return flags;
}

/* A partitioned request can be neither cancelled nor freed before it ends. */
static void abandon(message_t *message, bool is_receive)
{
    if (await(message, 0) || mpi_library.abi.has_partitioned) {
        return;
    }
    if (is_receive) {
        pmpi.Cancel(&message->request);
    }
    pmpi.Request_free(&message->request);
}

void mpi_agree_cleanup(void)
{
    for (int i = 0; i <= CHILDREN; i++) {
        abandon(&neighbours[i].hello_in, true);
        abandon(&neighbours[i].flags_in, true);
        abandon(&neighbours[i].hello_out, false);
        abandon(&neighbours[i].flags_out, false);
    }
}
