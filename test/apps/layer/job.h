/* SPDX-License-Identifier: BSD-3-Clause */
/* What the MPI layer's test programs share. */
#ifndef TEST_APPS_LAYER_JOB_H
#define TEST_APPS_LAYER_JOB_H

#include <mpi.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* For avoiding what an MPI gets wrong by itself. The other family's is 0. */
#ifdef OPEN_MPI
#define OPEN_MPI_MAJOR OMPI_MAJOR_VERSION
#define MPICH_MAJOR    0
#else
#define OPEN_MPI_MAJOR 0
#define MPICH_MAJOR    (MPICH_NUMVERSION / 10000000)
#endif

enum {
    MAX_RANKS = 8,
    /* After this many collectives, any communicator that can use the layer does. */
    WARM_UP = 70
};

/* Prints "error: ..." and exits, upon which the launcher ends the job. */
__attribute__((noreturn, format(printf, 1, 2))) static inline void fail(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "error: %s\n", text);
    fflush(NULL);
    _Exit(1);
}

#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

static inline void *zeros(size_t length)
{
    void *memory = calloc(length + 1, 1);
    CHECK(memory != NULL);
    return memory;
}

static inline int rank_in(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    CHECK(size >= 1 && size <= MAX_RANKS);
    return size;
}

/* Runs small allreduces, and checks each. */
static inline void run_allreduces(MPI_Comm comm, int times)
{
    int rank = rank_in(comm), size;

    MPI_Comm_size(comm, &size);
    for (int i = 0; i < times; i++) {
        int value = rank + i, sum = -1;
        CHECK(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
        CHECK(sum == size * (size - 1) / 2 + size * i);
    }
}

#endif
