/* SPDX-License-Identifier: BSD-3-Clause */
/* A rank that waits in a collective must keep the MPI's own progress going. In each case, rank 1
 * joins the collective only after an operation that needs rank 0's help. */
#include "behaviour.h"

#include <unistd.h>

enum {
    LARGE = 1 << 20,
    WAYS_TO_WAIT = 3
};

static void wait_in_collective(int way)
{
    if (way == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        expect_on_layer("barrier", 1);
    } else if (way == 1) {
        run_allreduces(MPI_COMM_WORLD, 1);
        expect_on_layer("allreduce", 1);
    } else {
        char *data = zeros(LARGE);
        data[LARGE - 1] = rank_in(MPI_COMM_WORLD) == 1;
        MPI_Bcast(data, LARGE, MPI_CHAR, 1, MPI_COMM_WORLD);
        CHECK(data[LARGE - 1] == 1);
        expect_on_layer("bcast", 1);
        free(data);
    }
}

/* Makes it likely that the others are waiting. The cases are valid either way. */
static void lag(void)
{
    usleep(10000);
}

static void access_window(MPI_Win window, int round)
{
    int *data = zeros(LARGE * sizeof(int)), one = 1, before = -1;

    data[LARGE - 2] = round + 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 0, MPI_SUM, window);
    MPI_Put(data, LARGE - 1, MPI_INT, 0, 1, LARGE - 1, MPI_INT, window);
    MPI_Win_unlock(0, window);
    CHECK(before == round);
    free(data);
}

void passive_target(void)
{
    int rank = rank_in(MPI_COMM_WORLD), *memory = zeros(LARGE * sizeof(int));
    MPI_Win window;

    MPI_Win_create(memory, LARGE * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    for (int way = 0; way < WAYS_TO_WAIT; way++) {
        if (rank == 1) {
            lag();
            access_window(window, way);
        }
        wait_in_collective(way);
    }
    MPI_Win_free(&window);
    CHECK(rank != 0 || (memory[0] == WAYS_TO_WAIT && memory[LARGE - 1] == WAYS_TO_WAIT));
    free(memory);
}

void synchronous_send(void)
{
    int rank = rank_in(MPI_COMM_WORLD), *data = zeros(LARGE * sizeof(int));

    for (int way = 0; way < WAYS_TO_WAIT; way++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0) {
            MPI_Irecv(data, LARGE, MPI_INT, 1, way, MPI_COMM_WORLD, &request);
        } else if (rank == 1) {
            lag();
            data[LARGE - 1] = way + 1;
            MPI_Ssend(data, LARGE, MPI_INT, 0, way, MPI_COMM_WORLD);
        }
        wait_in_collective(way);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(rank != 0 || data[LARGE - 1] == way + 1);
    }
    free(data);
}
