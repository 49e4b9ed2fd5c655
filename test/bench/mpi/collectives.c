/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Collectives that move data; `bytes` is one rank's block. Each step writes all that it sends and
 * reads all that it gets. The cases named *_reused instead leave all but the ends of their buffers
 * alone, as most benchmarks do.
 */
#include "bench.h"

#include <stdlib.h>

static int *counts, *offsets;

static void begin_vector(size_t bytes)
{
    counts = calloc(2 * (size_t)ranks, sizeof(*counts));
    if (counts == NULL) {
        bench_fail("no memory for the counts of %d ranks", ranks);
    }
    offsets = counts + ranks;
    for (int i = 0; i < ranks; i++) {
        counts[i] = (int)bytes;
        offsets[i] = (int)(i * bytes);
    }
}

static void end_vector(size_t bytes, unsigned last_step)
{
    free(counts);
}

static char *one_block(size_t bytes, unsigned step)
{
    return memset(moved(out, step), mark(step, rank), bytes);
}

/* Block i is what `one_block` would be i steps later. */
static char *all_blocks(size_t bytes, unsigned step)
{
    char *blocks = moved(out, step);
    for (int i = 0; i < ranks; i++) {
        memset(blocks + i * bytes, mark(step + i, rank), bytes);
    }
    return blocks;
}

static char *roots_blocks(size_t bytes, unsigned step)
{
    return rank == root_of(step) ? all_blocks(bytes, step) : NULL;
}

/* Whether every rank's block of that index has arrived. */
static bool from_everyone(size_t bytes, unsigned step, int index)
{
    for (int i = 0; i < ranks; i++) {
        if (!all_are(moved(in, step) + i * bytes, bytes, mark(step + index, i))) {
            return false;
        }
    }
    return true;
}

static bool from_root(size_t bytes, unsigned step, int index)
{
    return all_are(moved(in, step), bytes, mark(step + index, root_of(step)));
}

static int barrier(size_t bytes, unsigned step)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return 1;
}

static int bcast(size_t bytes, unsigned step)
{
    if (rank == root_of(step)) {
        memset(moved(in, step), mark(step, rank), bytes);
    }
    MPI_Bcast(moved(in, step), (int)bytes, MPI_BYTE, root_of(step), MPI_COMM_WORLD);
    expect(from_root(bytes, step, 0), __func__);
    return 1;
}

static int gather(size_t bytes, unsigned step)
{
    MPI_Gather(one_block(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), (int)bytes, MPI_BYTE,
               root_of(step), MPI_COMM_WORLD);
    expect(rank != root_of(step) || from_everyone(bytes, step, 0), __func__);
    return 1;
}

static int gatherv(size_t bytes, unsigned step)
{
    MPI_Gatherv(one_block(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), counts, offsets,
                MPI_BYTE, root_of(step), MPI_COMM_WORLD);
    expect(rank != root_of(step) || from_everyone(bytes, step, 0), __func__);
    return 1;
}

static int scatter(size_t bytes, unsigned step)
{
    MPI_Scatter(roots_blocks(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), (int)bytes,
                MPI_BYTE, root_of(step), MPI_COMM_WORLD);
    expect(from_root(bytes, step, rank), __func__);
    return 1;
}

static int scatterv(size_t bytes, unsigned step)
{
    MPI_Scatterv(roots_blocks(bytes, step), counts, offsets, MPI_BYTE, moved(in, step), (int)bytes,
                 MPI_BYTE, root_of(step), MPI_COMM_WORLD);
    expect(from_root(bytes, step, rank), __func__);
    return 1;
}

static int allgather(size_t bytes, unsigned step)
{
    MPI_Allgather(one_block(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), (int)bytes,
                  MPI_BYTE, MPI_COMM_WORLD);
    expect(from_everyone(bytes, step, 0), __func__);
    return 1;
}

static int allgatherv(size_t bytes, unsigned step)
{
    MPI_Allgatherv(one_block(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), counts, offsets,
                   MPI_BYTE, MPI_COMM_WORLD);
    expect(from_everyone(bytes, step, 0), __func__);
    return 1;
}

static int alltoall(size_t bytes, unsigned step)
{
    MPI_Alltoall(all_blocks(bytes, step), (int)bytes, MPI_BYTE, moved(in, step), (int)bytes,
                 MPI_BYTE, MPI_COMM_WORLD);
    expect(from_everyone(bytes, step, rank), __func__);
    return 1;
}

static int alltoallv(size_t bytes, unsigned step)
{
    MPI_Alltoallv(all_blocks(bytes, step), counts, offsets, MPI_BYTE, moved(in, step), counts,
                  offsets, MPI_BYTE, MPI_COMM_WORLD);
    expect(from_everyone(bytes, step, rank), __func__);
    return 1;
}

static int bcast_reused(size_t bytes, unsigned step)
{
    if (rank == root_of(step)) {
        mark_ends(in, bytes, mark(step, rank));
    }
    MPI_Bcast(in, (int)bytes, MPI_BYTE, root_of(step), MPI_COMM_WORLD);
    expect(ends_are(in, bytes, mark(step, root_of(step))), __func__);
    return 1;
}

static int alltoall_reused(size_t bytes, unsigned step)
{
    for (int i = 0; i < ranks; i++) {
        mark_ends(out + i * bytes, bytes, mark(step + i, rank));
    }
    MPI_Alltoall(out, (int)bytes, MPI_BYTE, in, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int i = 0; i < ranks; i++) {
        expect(ends_are(in + i * bytes, bytes, mark(step + rank, i)), __func__);
    }
    return 1;
}

const bench_case_t collective_cases[] = {
    {.name = "barrier", .run = barrier},
    {.name = "bcast", .run = bcast},
    {.name = "gather", .run = gather, .span = block_for_each_rank},
    {.name = "scatter", .run = scatter, .span = block_for_each_rank},
    {.name = "allgather", .run = allgather, .span = block_for_each_rank},
    {.name = "alltoall", .run = alltoall, .span = block_for_each_rank},
    {"gatherv", gatherv, block_for_each_rank, begin_vector, end_vector},
    {"scatterv", scatterv, block_for_each_rank, begin_vector, end_vector},
    {"allgatherv", allgatherv, block_for_each_rank, begin_vector, end_vector},
    {"alltoallv", alltoallv, block_for_each_rank, begin_vector, end_vector},
    {.name = "bcast_reused", .run = bcast_reused},
    {.name = "alltoall_reused", .run = alltoall_reused, .span = block_for_each_rank},
    {0},
};
