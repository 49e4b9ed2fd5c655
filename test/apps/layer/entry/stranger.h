/* SPDX-License-Identifier: BSD-3-Clause */
/* An MPI that the layer cannot know. Its handles are pointers, and it only records its calls. */
#ifndef TEST_APPS_LAYER_STRANGER_H
#define TEST_APPS_LAYER_STRANGER_H

#include "signatures.h"

#include <stddef.h>
#include <stdint.h>

typedef struct stranger_handle *MPI_Comm, *MPI_Datatype, *MPI_Op;

/* clang-format off */
#define FOR_EACH_CALL(X) \
    X(Init, (int *argc, char ***argv), (argc, argv)) \
    X(Init_thread, (int *argc, char ***argv, int level, int *provided), \
      (argc, argv, level, provided)) \
    FOR_EACH_COLLECTIVE(X) \
    X(Comm_free, (MPI_Comm *handle), (handle)) \
    X(Finalize, (void), ())

/* Makes ten words of a list of up to nine arguments. */
#define WORDS(...) TEN_WORDS(__VA_ARGS__ __VA_OPT__(,) 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
#define TEN_WORDS(a, b, c, d, e, f, g, h, i, ...) \
    {(uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e), \
     (uintptr_t)(f), (uintptr_t)(g), (uintptr_t)(h), (uintptr_t)(i), 0}
/* clang-format on */

#define DECLARE(name, parameters, arguments) int MPI_##name parameters, PMPI_##name parameters;
FOR_EACH_CALL(DECLARE)

typedef struct {
    const char *name;
    uintptr_t arguments[10];
} stranger_call_t;

/* Every call returns how many there have been. */
extern int stranger_calls;
extern stranger_call_t stranger_last;

#endif
