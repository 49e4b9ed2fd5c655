/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers that are undefined to Valgrind until they are written, and checks that branch on them. */
#ifndef TEST_APPS_VALGRIND_BUFFERS_H
#define TEST_APPS_VALGRIND_BUFFERS_H

#include "../pattern.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)   \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "error: line %d: %s\n", __LINE__, #condition), exit(1)))

/* One for each protocol. */
static const size_t lengths[] = {8, 304, 6000, 100 * KIB, 4 * MIB};

static inline char *fresh(size_t length)
{
    char *buffer = malloc(length);
    CHECK(buffer != NULL);
    return buffer;
}

static inline char *patterned(size_t length, uint64_t seed)
{
    return pattern_fill(fresh(length), length, seed);
}

static inline void verify_and_free(char *buffer, size_t length, uint64_t seed)
{
    CHECK(pattern_mismatch(buffer, length, seed) == length);
    free(buffer);
}

#endif
