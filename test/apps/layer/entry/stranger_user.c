/* SPDX-License-Identifier: BSD-3-Clause */
/* Each call must reach the library of stranger.h once, unchanged, and return its result. */
#include "stranger.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int calls_made;

/* It has high bits set, and cannot be dereferenced. */
static void *opaque(int index)
{
    return (void *)(uintptr_t)(UINT64_C(0xa5c3000100000011) * index);
}

/* A call by either name may arrive by the other. */
static void expect(int result, stranger_call_t call)
{
    calls_made++;
    if (result != calls_made || stranger_calls != calls_made ||
        strcmp(strchr(stranger_last.name, '_') + 1, call.name) != 0 ||
        memcmp(stranger_last.arguments, call.arguments, sizeof(call.arguments)) != 0) {
        fprintf(stderr, "error: MPI_%s, call %d, returned %d; the library's call %d was %s\n",
                call.name, calls_made, result, stranger_calls,
                stranger_calls > 0 ? stranger_last.name : "none");
        exit(1);
    }
}

#define CALL_MPI(name, parameters, arguments) \
    expect(MPI_##name arguments, (stranger_call_t){#name, WORDS arguments});
#define CALL_PMPI(name, parameters, arguments) \
    expect(PMPI_##name arguments, (stranger_call_t){#name, WORDS arguments});

int main(int argument_count, char **arguments)
{
    int *argc = &argument_count, level = 3, given = 0, *provided = &given;
    char ***argv = &arguments;
    int in_count = -17, out_count = 1 << 30, root = 12345;
    void *in = opaque(1), *out = opaque(2);
    const int *in_counts = opaque(3), *in_places = opaque(4);
    const int *out_counts = opaque(5), *out_places = opaque(6);
    MPI_Datatype in_type = opaque(7), out_type = opaque(8);
    MPI_Op op = opaque(9);
    MPI_Comm comm = opaque(10), *handle = &comm;

    FOR_EACH_CALL(CALL_MPI)
#ifdef PROFILING_NAMES
    FOR_EACH_CALL(CALL_PMPI)
#endif
    return 0;
}
