/* SPDX-License-Identifier: BSD-3-Clause */
/* A random MPI program that is fixed by its seed. Each step is one collective, for which each rank
 * writes a line: what it called, and a digest of every buffer afterwards. */
#ifndef TEST_APPS_LAYER_DIFFERENTIAL_H
#define TEST_APPS_LAYER_DIFFERENTIAL_H

#include "../job.h"

#include <stdint.h>

typedef struct {
    uint64_t state;
} random_t;

static inline uint64_t random_next(random_t *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

static inline int random_below(random_t *random, int limit)
{
    return (int)(random_next(random) % (uint64_t)limit);
}

static inline bool one_in(random_t *random, int cases)
{
    return random_below(random, cases) == 0;
}

typedef struct {
    random_t shared; /* Every rank of the communicator draws the same numbers from this one. */
    random_t own;
    MPI_Comm comm;
    int rank, size, root;
    bool in_place; /* As drawn for all ranks; a rooted collective applies it at the root alone. */
    FILE *record;
    uint64_t digest;
} step_t;

/* record.c */
__attribute__((format(printf, 2, 3))) void describe(step_t *step, const char *format, ...);
void digest(step_t *step, const void *data, size_t length);

/* communicators.c */
void communicators_open(step_t *step);
void communicators_choose(step_t *step);
void communicators_close(void);

/* buffers.c */
typedef struct {
    void *address; /* These two are what MPI is given. */
    MPI_Datatype type;
    bool owns_type;
    unsigned char *memory; /* All of it, with gaps and guards. */
    size_t length;
} buffer_t;

/* Mostly small, at times none, and at most 1 MiB. */
int random_bytes(random_t *random);
/* Makes room for that many items, and fills it with random bytes. */
buffer_t buffer_create(step_t *step, MPI_Datatype type, int items);
/* Changes to MPI_BOTTOM and a datatype that holds the absolute address. */
void buffer_use_bottom(buffer_t *buffer);
/* Digests and frees it. A zeroed buffer_t is allowed. */
void buffer_finish(step_t *step, buffer_t *buffer);

/* layouts.c */
typedef struct {
    const char *name;
    MPI_Datatype type; /* Committed; the caller frees it. */
    int units;         /* In one item of the type. */
} layout_t;

/* A datatype of this rank's own whose signature is a number of units that divides `granule`. At
 * most `capacity` units will be laid out with it. */
layout_t layout_choose(random_t *random, MPI_Datatype unit, int granule, int capacity);

/* operands.c */
typedef struct {
    const char *op_name, *type_name;
    MPI_Op op;
    MPI_Datatype type;
    int extent;
    const struct element *element; /* NULL for a user's operation. */
} operands_t;

/* The pairs of a predefined operation and a datatype; false for one that MPI does not define. */
int combinations(void);
bool combination(int index, operands_t *operands);
operands_t predefined_operands(random_t *shared);
/* Writes values whose reduction is exact in any order. */
void operands_fill(const operands_t *operands, random_t *own, void *data, int count);
/* Zeroes the bytes within each value that carry no information. */
void operands_clear_padding(const operands_t *operands, void *data, int count);

/* user_operations.c: one may exist at a time. */
operands_t user_operands(random_t *shared);
void user_operands_free(operands_t *operands);

/* Each runs one random collective. */
void step_move(step_t *step);
void step_reduce(step_t *step);
void step_reduce_with(step_t *step, const operands_t *operands);

#endif
