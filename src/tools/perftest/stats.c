/* SPDX-License-Identifier: BSD-3-Clause */

/* Turns counts and ticks into results. */

#include "stats.h"

#include <string.h>

/* A few milliseconds on x86, and well under a second on the slowest Arm counters. */
#define CHECK_TICKS (UINT64_C(1) << 23)

const double perf_spread_ranks[PERF_SPREAD] = {0, 50, 90, 99, 99.9, 100};

void perf_stats_start(perf_stats_t *stats)
{
    memset(stats->histogram, 0, sizeof(stats->histogram));
    stats->result_iterations = 0;
    stats->start_time = stats->result_time = ucs_clock_seconds();
    stats->start_tick = stats->last_tick = perf_ticks();
    stats->next_check_tick =
        stats->each_second == NULL ? UINT64_MAX : stats->last_tick + CHECK_TICKS;
}

/* The middle of the range that perf_stats_count() puts in this bucket. */
static double bucket_ticks(unsigned bucket)
{
    unsigned shift = bucket >> PERF_BUCKET_BITS;
    shift -= shift > 0;
    uint64_t low = (uint64_t)(bucket - (shift << PERF_BUCKET_BITS)) << shift;
    return (double)low + (double)((UINT64_C(1) << shift) - 1) / 2;
}

static double percentile_ticks(const perf_stats_t *stats, uint64_t iterations, double rank)
{
    double wanted = (double)iterations * (rank / 100);
    uint64_t seen = 0;
    for (unsigned bucket = 0; bucket < PERF_BUCKETS; bucket++) {
        seen += stats->histogram[bucket];
        if (seen > 0 && (double)seen >= wanted) {
            return bucket_ticks(bucket);
        }
    }
    return 0;
}

static perf_result_t take_result(perf_stats_t *stats)
{
    uint64_t ticks = perf_ticks() - stats->start_tick;
    double now = ucs_clock_seconds();
    double elapsed = now - stats->start_time;

    perf_result_t result = {0};
    for (unsigned bucket = 0; bucket < PERF_BUCKETS; bucket++) {
        result.iterations += stats->histogram[bucket];
    }
    if (result.iterations == 0) {
        return result;
    }

    double messages = stats->messages_per_iteration;
    uint64_t recent = result.iterations - stats->result_iterations;
    double tick_seconds = ticks == 0 ? 0 : elapsed / (double)ticks;
    result.percentile = percentile_ticks(stats, result.iterations, stats->percentile_rank) *
                        tick_seconds / messages;
    for (unsigned i = 0; i < PERF_SPREAD; i++) {
        result.spread[i] = percentile_ticks(stats, result.iterations, perf_spread_ranks[i]) *
                           tick_seconds / messages;
    }
    result.overall = elapsed / (double)result.iterations / messages;
    result.recent =
        recent == 0 ? result.overall : (now - stats->result_time) / (double)recent / messages;

    stats->result_time = now;
    stats->result_iterations = result.iterations;
    return result;
}

void perf_stats_check_clock(perf_stats_t *stats)
{
    if (ucs_clock_seconds() - stats->result_time >= 1) {
        perf_result_t result = take_result(stats);
        stats->each_second(&result);
        /* Printing is not part of the next iteration. */
        stats->last_tick = perf_ticks();
    }
    stats->next_check_tick = stats->last_tick + CHECK_TICKS;
}

void perf_stats_stop(perf_stats_t *stats)
{
    stats->final = take_result(stats);
}
