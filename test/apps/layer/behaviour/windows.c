/* SPDX-License-Identifier: BSD-3-Clause */
/* What a program on one node may expect of its MPI's windows. All ranks are on one node. */
#include "behaviour.h"

#include <unistd.h>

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

/* Each epoch has to wait for its own put, also when the posts are known to have come first. */
static void unchecked_epochs(MPI_Win window, const volatile long *own)
{
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Group all, other;

    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, (int[]){!rank}, &other);
    for (long epoch = 1; epoch <= 3; epoch++) {
        if (rank == 0) {
            MPI_Win_post(other, MPI_MODE_NOCHECK, window);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            MPI_Win_wait(window);
            CHECK(*own == epoch);
        } else if (rank == 1) {
            MPI_Win_start(other, MPI_MODE_NOCHECK, window);
            usleep(10000);
            MPI_Put(&epoch, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
            MPI_Win_complete(window);
        }
    }
    MPI_Group_free(&other);
    MPI_Group_free(&all);
}

/* Rank 0 polls the word, and rank 1 sets it after a send that needs the progress of rank 0. */
static void poll_while_receiving(MPI_Win window)
{
    long seen = 0, last = -1;
    MPI_Request request;

    if (rank_in(MPI_COMM_WORLD) == 0) {
        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        while (seen != last) {
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
            MPI_Fetch_and_op(NULL, &seen, MPI_LONG, 0, 0, MPI_NO_OP, window);
            MPI_Win_flush(0, window);
            MPI_Win_unlock(0, window);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank_in(MPI_COMM_WORLD) == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(&last, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_REPLACE, window);
        MPI_Win_unlock(0, window);
    }
}

/* Each component names its shared files after itself. */
static bool maps_mention(const char *name)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[1024];
    bool found = false;

    CHECK(maps != NULL);
    while (fgets(line, sizeof(line), maps) != NULL) {
        found |= strstr(line, name) != NULL;
    }
    fclose(maps);
    return found;
}

/* What Open MPI 4's default component gives such a window, and its osc/sm alone does not. */
void allocated_window(void)
{
    int found, *flavor;
    MPI_Aint *length;
    MPI_Win window;
    long *own;

    MPI_Win_allocate(11, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &length, &found);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    CHECK((size_t)own % sizeof(long) == 0 && *length == 11 && *flavor == MPI_WIN_FLAVOR_ALLOCATE);
    CHECK(maps_mention("/osc_sm.") && !maps_mention("/osc_rdma."));

    unchecked_epochs(window, own);
    poll_while_receiving(window);
    MPI_Win_free(&window);
}

/* Each rank exposes its word to the one before it. */
static void put_around(MPI_Comm comm)
{
    int rank = rank_in(comm), size, *own;
    MPI_Group all, origin, target;
    MPI_Win window;

    MPI_Comm_size(comm, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Win_allocate(sizeof(*own), 1, MPI_INFO_NULL, comm, &own, &window);
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    for (int epoch = 0; epoch < 3; epoch++) {
        int mode = epoch == 2 ? MPI_MODE_NOCHECK : 0, value = 1000 * epoch + rank;
        MPI_Win_post(origin, mode, window);
        MPI_Barrier(comm);
        MPI_Win_start(target, mode, window);
        MPI_Put(&value, 1, MPI_INT, next, 0, 1, MPI_INT, window);
        MPI_Win_complete(window);
        MPI_Win_wait(window);
        CHECK(*own == 1000 * epoch + previous);
    }
    MPI_Group_free(&target);
    MPI_Group_free(&origin);
    MPI_Group_free(&all);
    MPI_Win_free(&window);
}

/* Open MPI 4's osc/sm loses the posts of all but the first 32 ranks. */
void epochs_in_a_ring(void)
{
    MPI_Comm part;

    MPI_Comm_split(MPI_COMM_WORLD, rank_in(MPI_COMM_WORLD) < 32 ? 0 : MPI_UNDEFINED, 0, &part);
    if (part != MPI_COMM_NULL) {
        put_around(part);
        MPI_Comm_free(&part);
    }
    put_around(MPI_COMM_WORLD);
}
