/* SPDX-License-Identifier: BSD-3-Clause */
/* Collectives at the two ends of a communicator's life. */
#include "behaviour.h"

#include <unistd.h>

/* Its ranks are those of the world, from the last one down to `lowest`. */
static void use_reversed_group(int lowest)
{
    int rank = rank_in(MPI_COMM_WORLD), last = size_of(MPI_COMM_WORLD) - 1;
    int range[1][3] = {{last, lowest, -1}};
    MPI_Group all, some;
    MPI_Comm comm;

    if (rank < lowest) {
        return;
    }
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_range_incl(all, 1, range, &some);
    MPI_Comm_create_group(MPI_COMM_WORLD, some, 0, &comm);
    for (int round = 0; round < WARM_UP + 10; round++) {
        int ranks[MAX_RANKS];
        MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm);
        for (int i = 0; i < size_of(comm); i++) {
            CHECK(ranks[i] == last - i);
        }
    }
    expect_on_layer("allgather", 10);
    MPI_Comm_free(&comm);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
}

/* It is no duplicate of its parent, though Open MPI copies attributes to it. */
void from_group(void)
{
    MPI_Comm duplicate = used_duplicate(MPI_COMM_WORLD);

    MPI_Comm_free(&duplicate);
    use_reversed_group(0);
    use_reversed_group(1);
}

/* The parent earns its team while ranks have got differently far with duplicating it. */
void pending_duplicate(void)
{
    enum {
        LARGE = 1 << 20
    };
    int *data = zeros(LARGE * sizeof(int));
    MPI_Comm parent, duplicate;
    MPI_Request request;

    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &parent);
    MPI_Comm_idup(parent, &duplicate, &request);
    for (int i = 0, done; i < 200 && rank_in(parent) == 0; i++) {
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
        usleep(200);
    }
    data[LARGE - 1] = rank_in(parent) == 0 ? 7 : 0;
    MPI_Bcast(data, LARGE, MPI_INT, 0, parent);
    CHECK(data[LARGE - 1] == 7);
    expect_on_layer("bcast", 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    run_allreduces(duplicate, 3);
    MPI_Comm_free(&duplicate);
    MPI_Comm_free(&parent);
    free(data);
}

static int deletions;

static int reduce_on_deletion(MPI_Comm comm, int key, void *value, void *extra)
{
    run_allreduces(comm, 3);
    deletions++;
    return MPI_SUCCESS;
}

/* On all ranks but one, the compiler makes a jump of the call. */
static int meet_on_deletion(MPI_Comm comm, int key, void *is_first, void *extra)
{
    deletions++;
    if (is_first == NULL) {
        return MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
    return MPI_SUCCESS;
}

/* Ranks set their attribute before the layer's, or after it. */
void attribute_callbacks(void)
{
    enum {
        ROUNDS = 8
    };
    int rank = rank_in(MPI_COMM_WORLD), reduces, meets;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_on_deletion, &reduces, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int is_early = (round >> rank) & 1;
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
        if (is_early) {
            MPI_Comm_set_attr(comm, reduces, NULL);
        }
        run_allreduces(comm, WARM_UP);
        if (!is_early) {
            MPI_Comm_set_attr(comm, reduces, NULL);
        }
        MPI_Comm_free(&comm);
    }

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet_on_deletion, &meets, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, meets, rank == 0 ? &rank : NULL);
    MPI_Comm_delete_attr(MPI_COMM_SELF, meets);
    expect_on_layer("barrier", 1);
    CHECK(deletions == ROUNDS + 1);
    MPI_Comm_free_keyval(&meets);
    MPI_Comm_free_keyval(&reduces);
}
