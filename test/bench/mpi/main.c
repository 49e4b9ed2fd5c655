/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The MPI program that compare and sweep run. It knows nothing of Laneway.
 *
 *   mpi_bench [--quick] lead|cold|warm:CASE:BYTES...
 *
 * It does these tasks in order: "lead" is a few untimed steps, "cold" one series with nothing
 * before it, and "warm" several series after a warm-up. It prints these lines:
 *
 *   loaded PATH             libucp or libucc is in the process
 *   skipped CASE BYTES      the task needs larger buffers than MAX_SPAN
 *   cold|warm CASE BYTES OPERATIONS MICROSECONDS BEFORE AFTER
 *                           a series: its length, the time of one operation, and the cores'
 *                           distance at each end
 */
#include "bench.h"
#include "probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SPAN ((size_t)128 << 20)

typedef struct {
    char phase[8];
    const bench_case_t *bench;
    size_t bytes, span;
} task_t;

int rank, ranks;
char *out, *in;

void bench_fail(const char *format, ...)
{
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    fprintf(stderr, "mpi_bench: rank %d: %s\n", rank, reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static const bench_case_t *find_case(const char *name)
{
    const bench_case_t *lists[] = {point_to_point_cases, pattern_cases, window_cases,
                                   collective_cases, reduction_cases};
    for (size_t i = 0; i < sizeof(lists) / sizeof(*lists); i++) {
        for (const bench_case_t *bench = lists[i]; bench->name != NULL; bench++) {
            if (strcmp(bench->name, name) == 0) {
                return bench;
            }
        }
    }
    bench_fail("there is no case '%s'", name);
}

static task_t parse_task(const char *text)
{
    task_t task;
    char name[32], rest;
    if (sscanf(text, "%7[a-z]:%31[a-z_]:%9zu%c", task.phase, name, &task.bytes, &rest) != 3 ||
        task.bytes == 0 || task.bytes > MAX_SPAN) {
        bench_fail("'%s' is not PHASE:CASE:BYTES, with 1 to %zu bytes", text, MAX_SPAN);
    }
    task.bench = find_case(name);
    task.span = task.bench->span != NULL ? task.bench->span(task.bytes) : task.bytes;
    return task;
}

static void run_task(task_t task, bool quick)
{
    if (task.span > MAX_SPAN) {
        if (rank == 0) {
            printf("skipped %s %zu\n", task.bench->name, task.bytes);
        }
    } else if (strcmp(task.phase, "lead") == 0) {
        lead_in(task.bench, task.bytes);
    } else if (strcmp(task.phase, "cold") == 0) {
        time_cold(task.bench, task.bytes);
    } else if (strcmp(task.phase, "warm") == 0) {
        time_warm(task.bench, task.bytes, quick);
    } else {
        bench_fail("'%s' is not lead, cold or warm", task.phase);
    }
}

/* Its pages are present, so that a cold series has only the library's faults. */
static char *new_buffer(size_t span)
{
    void *buffer;
    if (posix_memalign(&buffer, 4096, span + BENCH_SLACK) != 0) {
        bench_fail("no memory for a buffer of %zu bytes", span);
    }
    return memset(buffer, 0, span + BENCH_SLACK);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* A write would wake the launcher, which would take a core from the next series. */
    static char output[1 << 20];
    setvbuf(stdout, output, _IOFBF, sizeof(output));

    bool quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    int first = quick ? 2 : 1;
    if (ranks < 2 || first == argc) {
        bench_fail("usage, on 2 or more ranks: mpi_bench [--quick] lead|cold|warm:CASE:BYTES...");
    }

    size_t largest = 0;
    for (int i = first; i < argc; i++) {
        size_t span = parse_task(argv[i]).span;
        largest = span > largest && span <= MAX_SPAN ? span : largest;
    }
    out = new_buffer(largest);
    in = new_buffer(largest);

    for (int i = first; i < argc; i++) {
        run_task(parse_task(argv[i]), quick);
    }
    if (rank == 0) {
        print_loaded_libraries(stdout);
    }
    fflush(stdout);
    free(out);
    free(in);
    return MPI_Finalize();
}
