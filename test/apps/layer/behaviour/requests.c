/* SPDX-License-Identifier: BSD-3-Clause */

/* The non-blocking collectives that the layer takes where it can hook the MPI's progress. */
#include "behaviour.h"

#include <unistd.h>

enum {
    IN_FLIGHT = 6,
    LARGE = 300000
};

static void expect_if_hooked(const char *collective, int calls)
{
    expect_on_layer(collective, MPICH_MAJOR == 4 ? 0 : calls);
}

/* Rank 0 advances the sum from within a receive, whose message is sent only once the sum has ended.
 */
static void during_a_receive(MPI_Comm comm)
{
    int rank = rank_in(comm), *data = zeros(LARGE * sizeof(int));
    MPI_Request request;

    data[LARGE - 1] = 1;
    usleep(rank != 0 ? 10000 : 0);
    MPI_Iallreduce(MPI_IN_PLACE, data, LARGE, MPI_INT, MPI_SUM, comm, &request);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1) {
        MPI_Send(NULL, 0, MPI_INT, 0, 0, comm);
    }
    CHECK(data[LARGE - 1] == size_of(comm));
    expect_if_hooked("allreduce", 1);
    free(data);
}

/* Ranks start them on two communicators in different orders, and free one before the end. */
static void many_in_flight(void)
{
    MPI_Comm comms[] = {used_duplicate(MPI_COMM_WORLD), MPI_COMM_WORLD};
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    int values[2][IN_FLIGHT], sums[2][IN_FLIGHT];
    MPI_Request requests[2][IN_FLIGHT];
    MPI_Status statuses[2 * IN_FLIGHT];

    for (int turn = 0; turn < 2; turn++) {
        int which = (rank + turn) % 2;
        for (int i = 0; i < IN_FLIGHT; i++) {
            values[which][i] = 100 * which + i;
            MPI_Iallreduce(&values[which][i], &sums[which][i], 1, MPI_INT, MPI_SUM, comms[which],
                           &requests[which][i]);
        }
    }
    run_allreduces(MPI_COMM_WORLD, 1);
    MPI_Comm_free(&comms[0]);
    CHECK(MPI_Waitall(2 * IN_FLIGHT, requests[0], statuses) == MPI_SUCCESS);
    for (int i = 0; i < 2 * IN_FLIGHT; i++) {
        int which = i / IN_FLIGHT, cancelled = 1;
        MPI_Test_cancelled(&statuses[i], &cancelled);
        CHECK(!cancelled && sums[which][i % IN_FLIGHT] == size * values[which][i % IN_FLIGHT]);
    }
    expect_if_hooked("allreduce", 2 * IN_FLIGHT);
}

/* The last rank enters only when rank 0 has seen that the barrier holds. */
static void barrier_holds(MPI_Comm comm)
{
    int rank = rank_in(comm), last = size_of(comm) - 1, done = 0;
    MPI_Request request;

    if (rank == last) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Ibarrier(comm, &request);
    for (int i = 0; rank == 0 && i < 100; i++) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
    }
    if (rank == 0) {
        MPI_Send(NULL, 0, MPI_INT, last, 0, comm);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_if_hooked("barrier", 1);
}

static void failure_is_reported(void)
{
    MPI_Comm comm = used_duplicate(MPI_COMM_WORLD);
    int data[2] = {0};
    MPI_Request request;

    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(MPI_Iallreduce(MPI_IN_PLACE, data, rank_in(comm) == 0 ? 1 : 2, MPI_INT, MPI_SUM, comm,
                         &request) != MPI_SUCCESS ||
          MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&comm);
}

void non_blocking(void)
{
    run_allreduces(MPI_COMM_WORLD, 1);
    during_a_receive(MPI_COMM_WORLD);
    many_in_flight();
    barrier_holds(MPI_COMM_WORLD);
    if (MPICH_MAJOR != 4) {
        failure_is_reported();
    }
}
