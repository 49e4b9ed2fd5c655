/* SPDX-License-Identifier: BSD-3-Clause */
/* Times series of steps, with the distance between the cores before and after each. */
#include "bench.h"
#include "probe.h"

#include <stdio.h>

enum {
    COLD_OPERATIONS = 200,
    FEWEST_COLD_OPERATIONS = 2,
    COLD_BYTES = 32 << 20, /* Larger sizes get only as many operations as move this much. */
    SERIES = 5,
    QUICK_SERIES = 3
};

typedef struct {
    long operations;
    double seconds; /* On the slowest rank. */
} series_t;

static unsigned next_step;

static void begin(const bench_case_t *bench, size_t bytes)
{
    if (bench->begin != NULL) {
        bench->begin(bytes);
    }
}

static void end(const bench_case_t *bench, size_t bytes)
{
    if (bench->end != NULL) {
        bench->end(bytes, next_step - 1);
    }
}

/* Runs whole steps until there have been at least that many operations. */
static series_t run_series(const bench_case_t *bench, size_t bytes, long operations)
{
    series_t series = {0};
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    while (series.operations < operations) {
        series.operations += bench->run(bytes, next_step++);
    }
    double mine = MPI_Wtime() - start;
    MPI_Allreduce(&mine, &series.seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return series;
}

static void report_series(const char *phase, const bench_case_t *bench, size_t bytes,
                          long operations, int count)
{
    double before = core_distance(rank);
    for (int i = 0; i < count; i++) {
        series_t series = run_series(bench, bytes, operations);
        double after = core_distance(rank);
        if (rank == 0) {
            printf("%s %s %zu %ld %.5f %.1f %.1f\n", phase, bench->name, bytes, series.operations,
                   series.seconds * 1e6 / (double)series.operations, before, after);
        }
        before = after;
    }
}

void lead_in(const bench_case_t *bench, size_t bytes)
{
    begin(bench, bytes);
    run_series(bench, bytes, ranks); /* Each is the root once. */
    end(bench, bytes);
}

void time_cold(const bench_case_t *bench, size_t bytes)
{
    long operations = (long)(COLD_BYTES / bytes);
    if (operations > COLD_OPERATIONS) {
        operations = COLD_OPERATIONS;
    } else if (operations < FEWEST_COLD_OPERATIONS) {
        operations = FEWEST_COLD_OPERATIONS;
    }
    begin(bench, bytes);
    report_series("cold", bench, bytes, operations, 1);
    end(bench, bytes);
}

void time_warm(const bench_case_t *bench, size_t bytes, bool quick)
{
    double long_enough = quick ? 0.002 : 0.005;

    begin(bench, bytes);
    run_series(bench, bytes, 1); /* It may connect, or fault pages in, so its time says nothing. */
    series_t trial = run_series(bench, bytes, 1);
    while (trial.seconds < long_enough) {
        trial = run_series(bench, bytes, 2 * trial.operations);
    }
    report_series("warm", bench, bytes, trial.operations, quick ? QUICK_SERIES : SERIES);
    end(bench, bytes);
}
