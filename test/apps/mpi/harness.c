/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs families of MPI test cases, having made sure that they run on the library under PREFIX.
 *
 *   mpi_tests PREFIX FAMILY...
 *
 * MPI_TESTS_LEAVE_OUT names one case that the MPI itself gets wrong.
 */
#include "harness.h"

#include <stdarg.h>
#include <stdio.h>

int rank, ranks, partner, left, right;
bool sender;

static const char *current_case = "start-up";

static const struct {
    const char *name;
    const test_case_t *cases;
} families[] = {
    {"point_to_point", point_to_point_cases},
    {"matching", matching_cases},
    {"datatypes", datatype_cases},
    {"collectives", collective_cases},
    {"one_sided", one_sided_cases},
    {"threads", thread_cases},
    {"exchange", exchange_cases},
    {"bulk", bulk_cases},
};

void fail(const char *format, ...)
{
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    fprintf(stderr, "error: rank %d, %s: %s\n", rank, current_case, reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void *zeros(size_t length)
{
    void *buffer = calloc(1, length + 1);
    CHECK(buffer != NULL);
    return buffer;
}

void *patterned(size_t length, uint64_t seed)
{
    return pattern_fill(zeros(length), length, seed);
}

void verify(const void *buffer, size_t length, uint64_t seed)
{
    size_t offset = pattern_mismatch(buffer, length, seed);
    if (offset != length) {
        fail("wrong data at byte %zu of %zu", offset, length);
    }
}

size_t bytes_in(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

void send_pattern(int to, int tag, size_t length, uint64_t seed)
{
    void *buffer = patterned(length, seed);
    MPI_Send(buffer, (int)length, MPI_BYTE, to, tag, MPI_COMM_WORLD);
    free(buffer);
}

void receive_pattern(int from, int tag, size_t length, uint64_t seed)
{
    MPI_Status status;
    void *buffer = zeros(length);
    MPI_Recv(buffer, (int)length, MPI_BYTE, from, tag, MPI_COMM_WORLD, &status);
    CHECK(bytes_in(&status) == length);
    verify(buffer, length, seed);
    free(buffer);
}

static void run_family(const char *name)
{
    int index = 0;
    while (strcmp(families[index].name, name) != 0) {
        if (++index == COUNT(families)) {
            fail("no family is called %s", name);
        }
    }
    for (const test_case_t *test = families[index].cases; test->name != NULL; test++) {
        if (strcmp(test->name, getenv("MPI_TESTS_LEAVE_OUT") ?: "") == 0) {
            continue;
        }
        double start = MPI_Wtime();
        current_case = test->name;
        if (rank == 0) {
            printf("%s/%s ", name, test->name); /* After a hang, the log ends with this. */
            fflush(stdout);
        }
        test->run();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            printf("passed in %.2f s\n", MPI_Wtime() - start);
        }
    }
}

int main(int argc, char **argv)
{
    int wanted = MPI_THREAD_SINGLE, provided;
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "threads") == 0) {
            wanted = MPI_THREAD_MULTIPLE;
        }
    }
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 3 || ranks % 2 != 0) {
        fail("usage: mpi_tests PREFIX FAMILY..., on an even number of ranks");
    }
    CHECK(provided >= wanted);
    partner = rank ^ 1;
    sender = rank < partner;
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    witness_libraries(argv[1]);
    witness_send();
    for (int i = 2; i < argc; i++) {
        run_family(argv[i]);
    }
    return MPI_Finalize();
}
