/* SPDX-License-Identifier: BSD-3-Clause */
/* What the cases of the MPI benchmark share with the code that times them. */
#ifndef BENCH_H
#define BENCH_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Collectives move their buffers through this much room beyond a case's span. */
#define BENCH_SLACK ((size_t)32 * 1024)

typedef struct {
    const char *name;
    /* Runs one step, checks its data, and returns how many operations that was. */
    int (*run)(size_t bytes, unsigned step);
    /* The bytes that it uses of each buffer; NULL if that is just `bytes`. */
    size_t (*span)(size_t bytes);
    /* Optional and untimed: before the first step of a size, and after the last. */
    void (*begin)(size_t bytes);
    void (*end)(size_t bytes, unsigned last_step);
} bench_case_t;

/* Each list ends with an entry that has no name. */
extern const bench_case_t point_to_point_cases[], pattern_cases[], window_cases[],
    collective_cases[], reduction_cases[];

extern int rank, ranks;
extern char *out, *in;

_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each prints its series on rank 0. */
void time_cold(const bench_case_t *bench, size_t bytes);
void time_warm(const bench_case_t *bench, size_t bytes, bool quick);
/* A few untimed steps. */
void lead_in(const bench_case_t *bench, size_t bytes);

static inline void expect(bool right, const char *where)
{
    if (!right) {
        bench_fail("wrong data in %s", where);
    }
}

/* The byte that a rank sends in a step. It is never 0, which is what the buffers start with. */
static inline char mark(unsigned step, int sender)
{
    return (char)(1 + (step + 7 * (unsigned)sender) % 127);
}

static inline void mark_ends(char *buffer, size_t bytes, char value)
{
    buffer[0] = buffer[bytes - 1] = value;
}

static inline bool ends_are(const char *buffer, size_t bytes, char value)
{
    return buffer[0] == value && buffer[bytes - 1] == value;
}

static inline bool all_are(const char *buffer, size_t bytes, char value)
{
    return buffer[0] == value && memcmp(buffer, buffer + 1, bytes - 1) == 0;
}

static inline size_t block_for_each_rank(size_t bytes)
{
    return bytes * ranks;
}

/* The root moves on at each step, so that it cannot run ahead of the others. */
static inline int root_of(unsigned step)
{
    return (int)(step % ranks);
}

/* An application does not pass the same address to every call. */
static inline char *moved(char *buffer, unsigned step)
{
    return buffer + (size_t)step * 4096 % BENCH_SLACK;
}

#endif
