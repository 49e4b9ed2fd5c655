/* SPDX-License-Identifier: BSD-3-Clause */
/* A profiling tool. In MPI_Finalize, it fails unless it has seen exactly the calls of main.c and
 * calls.c, and then prints "tool: satisfied". */
#include "../job.h"
#include "signatures.h"

/* Calls that the layer may need for itself, and must hide from a tool. */
/* clang-format off */
#define FOR_EACH_UNUSED(X) \
    X(Comm_dup, (MPI_Comm comm, MPI_Comm *copy), (comm, copy)) \
    X(Comm_group, (MPI_Comm comm, MPI_Group *group), (comm, group)) \
    X(Comm_set_attr, (MPI_Comm comm, int key, void *value), (comm, key, value)) \
    X(Comm_get_attr, (MPI_Comm comm, int key, void *value, int *found), (comm, key, value, found)) \
    X(Type_size, (MPI_Datatype type, int *size), (type, size)) \
    X(Ibarrier, (MPI_Comm comm, MPI_Request *request), (comm, request)) \
    X(Iprobe, (int from, int tag, MPI_Comm comm, int *found, MPI_Status *status), \
      (from, tag, comm, found, status)) \
    X(Test, (MPI_Request *request, int *done, MPI_Status *status), (request, done, status)) \
    X(Wait, (MPI_Request *request, MPI_Status *status), (request, status))

#define FOR_EACH_CALLED_ONCE(X) \
    X(Init, (int *argc, char ***argv), (argc, argv)) \
    X(Comm_rank, (MPI_Comm comm, int *rank), (comm, rank)) \
    X(Comm_size, (MPI_Comm comm, int *size), (comm, size))
/* clang-format on */

#define WRAP(name, parameters, arguments) \
    static int seen_##name;               \
    int MPI_##name parameters             \
    {                                     \
        seen_##name++;                    \
        return PMPI_##name arguments;     \
    }

FOR_EACH_COLLECTIVE(WRAP)
FOR_EACH_CALLED_ONCE(WRAP)
FOR_EACH_UNUSED(WRAP)

static void expect(const char *name, int seen, int made)
{
    if (seen != made) {
        fail("the tool saw %d calls of MPI_%s, and the program made %d", seen, name, made);
    }
}

#define EXPECT_TEN(name, ...)  expect(#name, seen_##name, 10);
#define EXPECT_ONE(name, ...)  expect(#name, seen_##name, 1);
#define EXPECT_NONE(name, ...) expect(#name, seen_##name, 0);

int MPI_Finalize(void)
{
    int status = PMPI_Finalize();

    FOR_EACH_COLLECTIVE(EXPECT_TEN)
    FOR_EACH_CALLED_ONCE(EXPECT_ONE)
    FOR_EACH_UNUSED(EXPECT_NONE)
    puts("tool: satisfied");
    return status;
}
