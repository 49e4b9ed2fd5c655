/* SPDX-License-Identifier: BSD-3-Clause */
/* With -DPROFILING_NAMES it calls PMPI_*, and with -DLARGE_COUNTS the _c forms. */
#include "calls.h"

#include "../job.h"

#ifdef PROFILING_NAMES
#define NAME(name) PMPI_##name
#else
#define NAME(name) MPI_##name
#endif

#ifdef LARGE_COUNTS
#define CALL(name) NAME(name##_c)
typedef MPI_Count count_t;
typedef MPI_Aint displacement_t;
#else
#define CALL(name) NAME(name)
typedef int count_t, displacement_t;
#endif

/* Fortran's integer, so that the other ranks may be Fortran programs. */
#define TYPE  MPI_INTEGER
#define WORLD MPI_COMM_WORLD

enum {
    ROUNDS = 10
};

static int rank, size, root;
static bool in_place;
static MPI_Fint sent[MAX_RANKS], received[MAX_RANKS];
static count_t ones[MAX_RANKS];
static displacement_t places[MAX_RANKS];

static int value(int from, int index)
{
    return 100 * from + index + 1;
}

static int sum(int index)
{
    return 100 * size * (size - 1) / 2 + size * (index + 1);
}

/* Refills the buffers, and returns the send buffer. */
static const void *prepare(bool input_in_result)
{
    for (int i = 0; i < size; i++) {
        sent[i] = value(rank, i);
        received[i] = input_in_result ? sent[i] : -1;
    }
    return input_in_result ? MPI_IN_PLACE : sent;
}

static void check_one_from_each(int index)
{
    for (int i = 0; i < size; i++) {
        CHECK(received[i] == value(i, index < 0 ? i : index));
    }
}

static void reductions(void)
{
    CALL(Allreduce)(prepare(in_place), received, size, TYPE, MPI_SUM, WORLD);
    CHECK(received[0] == sum(0) && received[size - 1] == sum(size - 1));
    CALL(Reduce)(prepare(in_place && rank == root), received, size, TYPE, MPI_SUM, root, WORLD);
    CHECK(rank != root || received[size - 1] == sum(size - 1));
    CALL(Reduce_scatter)(prepare(in_place), received, ones, TYPE, MPI_SUM, WORLD);
    CHECK(received[0] == sum(rank));
    CALL(Reduce_scatter_block)(prepare(in_place), received, 1, TYPE, MPI_SUM, WORLD);
    CHECK(received[0] == sum(rank));
}

/* A rank gives the value at its own index, which is where MPI_IN_PLACE expects it. */
static const void *prepare_own(bool input_in_result)
{
    prepare(input_in_result);
    return input_in_result ? MPI_IN_PLACE : &sent[rank];
}

static void exchanges(void)
{
    CALL(Allgather)(prepare_own(in_place), 1, TYPE, received, 1, TYPE, WORLD);
    check_one_from_each(-1);
    CALL(Allgatherv)(prepare_own(in_place), 1, TYPE, received, ones, places, TYPE, WORLD);
    check_one_from_each(-1);
    CALL(Alltoall)(prepare(in_place), 1, TYPE, received, 1, TYPE, WORLD);
    check_one_from_each(rank);
    CALL(Alltoallv)(prepare(in_place), ones, places, TYPE, received, ones, places, TYPE, WORLD);
    check_one_from_each(rank);
}

static void rooted(void)
{
    bool stays = in_place && rank == root;

    prepare(rank == root);
    CALL(Bcast)(received, size, TYPE, root, WORLD);
    CHECK(received[size - 1] == value(root, size - 1));

    CALL(Gather)(prepare_own(stays), 1, TYPE, received, 1, TYPE, root, WORLD);
    if (rank == root) {
        check_one_from_each(-1);
    }
    CALL(Gatherv)(prepare_own(stays), 1, TYPE, received, ones, places, TYPE, root, WORLD);
    if (rank == root) {
        check_one_from_each(-1);
    }

    void *result = stays ? MPI_IN_PLACE : received;
    CALL(Scatter)(prepare(false), 1, TYPE, result, 1, TYPE, root, WORLD);
    CHECK(received[0] == (stays ? -1 : value(root, rank)));
    CALL(Scatterv)(prepare(false), ones, places, TYPE, result, 1, TYPE, root, WORLD);
    CHECK(received[0] == (stays ? -1 : value(root, rank)));
}

void make_calls(void)
{
    rank = rank_in(WORLD);
    size = size_of(WORLD);
    for (int i = 0; i < size; i++) {
        ones[i] = 1;
        places[i] = i;
    }

    for (int round = 0; round < ROUNDS; round++) {
        root = round / 2 % size;
        in_place = round % 2 == 1;
        NAME(Barrier)(WORLD);
        reductions();
        exchanges();
        rooted();
    }
}
