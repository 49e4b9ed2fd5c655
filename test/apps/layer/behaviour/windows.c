/* SPDX-License-Identifier: BSD-3-Clause */
/* What a program on one node may expect of its MPI's windows. All ranks are on one node. */
#include "behaviour.h"

enum {
    ATTACHMENTS = 56,
    /* Far enough apart that no two share a page. */
    SPACING = 1 << 15
};

void shared_window(void)
{
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), *own;
    MPI_Comm node;
    MPI_Win window;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    CHECK(size_of(node) == size && rank_in(node) == rank);
    run_allreduces(node, WARM_UP);

    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &own, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    *own = 1000 + rank;
    MPI_Win_sync(window);
    MPI_Barrier(node);
    expect_on_layer("barrier", 1);
    MPI_Win_sync(window);

    for (int other = 0; other < size; other++) {
        int unit, *theirs;
        MPI_Aint length;
        MPI_Win_shared_query(window, other, &length, &unit, &theirs);
        CHECK(length == sizeof(int) && theirs == own + (other - rank) && *theirs == 1000 + other);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
}

void dynamic_window(void)
{
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), next = (rank + 1) % size;
    int *memory = zeros(sizeof(int) * ATTACHMENTS * SPACING), values[ATTACHMENTS];
    MPI_Aint own[ATTACHMENTS], all[MAX_RANKS][ATTACHMENTS];
    MPI_Win window;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int i = 0; i < ATTACHMENTS; i++) {
        MPI_Win_attach(window, &memory[i * SPACING], sizeof(int));
        MPI_Get_address(&memory[i * SPACING], &own[i]);
        values[i] = 100 * next + i + 1;
    }
    MPI_Allgather(own, ATTACHMENTS, MPI_AINT, all, ATTACHMENTS, MPI_AINT, MPI_COMM_WORLD);
    expect_on_layer("allgather", 1);

    MPI_Win_fence(0, window);
    for (int i = 0; i < ATTACHMENTS; i++) {
        MPI_Put(&values[i], 1, MPI_INT, next, all[next][i], 1, MPI_INT, window);
    }
    MPI_Win_fence(0, window);

    for (int i = 0; i < ATTACHMENTS; i++) {
        CHECK(memory[i * SPACING] == 100 * rank + i + 1);
        MPI_Win_detach(window, &memory[i * SPACING]);
    }
    MPI_Win_free(&window);
    free(memory);
}
