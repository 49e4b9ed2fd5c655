/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Collectives that compute; `bytes` is one rank's result. They sum doubles, or bytes where the size
 * is no multiple of 8. As in collectives.c, all data is fresh except in a case named *_reused.
 */
#include "bench.h"

#include <stdlib.h>

static int *counts;

static bool of_doubles(size_t bytes)
{
    return bytes % sizeof(double) == 0;
}

static MPI_Datatype type_of(size_t bytes)
{
    return of_doubles(bytes) ? MPI_DOUBLE : MPI_UINT8_T;
}

static int count_of(size_t bytes)
{
    return (int)(of_doubles(bytes) ? bytes / sizeof(double) : bytes);
}

/* One rank at a time adds more than 0, and the next adds 1, so that no sum of bytes overflows. */
static int term(unsigned step, int from)
{
    return from == root_of(step) ? mark(step, 0) : from == (root_of(step) + 1) % ranks;
}

static int sum(unsigned step)
{
    return mark(step, 0) + 1;
}

/* Block i has the terms of i steps later. */
static void *terms(size_t bytes, unsigned step, int blocks)
{
    for (int i = 0; i < blocks; i++) {
        char *block = moved(out, step) + i * bytes;
        int value = term(step + i, rank);
        if (!of_doubles(bytes)) {
            memset(block, value, bytes);
            continue;
        }
        for (size_t j = 0; j < bytes / sizeof(double); j++) {
            ((double *)block)[j] = value;
        }
    }
    return moved(out, step);
}

static bool summed(size_t bytes, unsigned step, int block)
{
    const char *result = moved(in, step);
    if (!of_doubles(bytes)) {
        return all_are(result, bytes, (char)sum(step + block));
    }
    return *(const double *)result == sum(step + block) &&
           memcmp(result, result + sizeof(double), bytes - sizeof(double)) == 0;
}

static void allreduce_on(MPI_Comm comm, size_t bytes, unsigned step)
{
    MPI_Allreduce(terms(bytes, step, 1), moved(in, step), count_of(bytes), type_of(bytes), MPI_SUM,
                  comm);
    expect(summed(bytes, step, 0), "allreduce");
}

static int allreduce(size_t bytes, unsigned step)
{
    allreduce_on(MPI_COMM_WORLD, bytes, step);
    return 1;
}

/* A library's private communicator, used once. */
static int short_lived(size_t bytes, unsigned step)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    allreduce_on(copy, bytes, step);
    MPI_Comm_free(&copy);
    return 1;
}

static int iallreduce(size_t bytes, unsigned step)
{
    MPI_Request request;
    MPI_Iallreduce(terms(bytes, step, 1), moved(in, step), count_of(bytes), type_of(bytes), MPI_SUM,
                   MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(summed(bytes, step, 0), __func__);
    return 1;
}

static int reduce(size_t bytes, unsigned step)
{
    MPI_Reduce(terms(bytes, step, 1), moved(in, step), count_of(bytes), type_of(bytes), MPI_SUM,
               root_of(step), MPI_COMM_WORLD);
    expect(rank != root_of(step) || summed(bytes, step, 0), __func__);
    return 1;
}

static int reduce_scatter(size_t bytes, unsigned step)
{
    MPI_Reduce_scatter_block(terms(bytes, step, ranks), moved(in, step), count_of(bytes),
                             type_of(bytes), MPI_SUM, MPI_COMM_WORLD);
    expect(summed(bytes, step, rank), __func__);
    return 1;
}

static void begin_vector(size_t bytes)
{
    counts = calloc(ranks, sizeof(*counts));
    if (counts == NULL) {
        bench_fail("no memory for the counts of %d ranks", ranks);
    }
    for (int i = 0; i < ranks; i++) {
        counts[i] = count_of(bytes);
    }
}

static void end_vector(size_t bytes, unsigned last_step)
{
    free(counts);
}

static int reduce_scatterv(size_t bytes, unsigned step)
{
    MPI_Reduce_scatter(terms(bytes, step, ranks), moved(in, step), counts, type_of(bytes), MPI_SUM,
                       MPI_COMM_WORLD);
    expect(summed(bytes, step, rank), __func__);
    return 1;
}

/* One pair, whatever the size. */
static int maxloc(size_t bytes, unsigned step)
{
    struct {
        double value;
        int owner;
    } mine = {2 * term(step, rank) + (rank == root_of(step)), rank}, greatest;
    MPI_Allreduce(&mine, &greatest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    expect(greatest.owner == root_of(step) && greatest.value == 2 * mark(step, 0) + 1, __func__);
    return 1;
}

/* What earlier cases left there might be subnormal numbers, which are slow to add. */
static void begin_reused(size_t bytes)
{
    if (bytes % sizeof(float) != 0) {
        bench_fail("%zu bytes are not whole floats", bytes);
    }
    memset(out, 0, bytes);
}

static int allreduce_reused(size_t bytes, unsigned step)
{
    float *mine = (float *)out, *sums = (float *)in;
    int count = (int)(bytes / sizeof(float));
    mine[0] = mine[count - 1] = (float)term(step, rank);
    MPI_Allreduce(mine, sums, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    expect(sums[0] == (float)sum(step) && sums[count - 1] == sums[0], __func__);
    return 1;
}

const bench_case_t reduction_cases[] = {
    {.name = "allreduce", .run = allreduce},
    {.name = "short_lived", .run = short_lived},
    {.name = "iallreduce", .run = iallreduce},
    {.name = "reduce", .run = reduce},
    {.name = "reduce_scatter", .run = reduce_scatter, .span = block_for_each_rank},
    {"reduce_scatterv", reduce_scatterv, block_for_each_rank, begin_vector, end_vector},
    {.name = "maxloc", .run = maxloc},
    {.name = "allreduce_reused", .run = allreduce_reused, .begin = begin_reused},
    {0},
};
