/* SPDX-License-Identifier: BSD-3-Clause */

/* Timing of iterations: totals, and a histogram for percentiles. */

#ifndef PERFTEST_STATS_H
#define PERFTEST_STATS_H

#include <ucs/sys/clock.h>

#include <stdint.h>

enum {
    /* Each power of two is cut into 2^7 buckets, so a percentile is right to within 1%. */
    PERF_BUCKET_BITS = 7,
    PERF_BUCKETS = (64 - PERF_BUCKET_BITS + 1) << PERF_BUCKET_BITS
};

enum {
    PERF_SPREAD = 6
};

/* The percentiles that every result has, from the minimum to the maximum. */
extern const double perf_spread_ranks[PERF_SPREAD];

/* Times are seconds a message. */
typedef struct {
    uint64_t iterations;
    double percentile;
    double spread[PERF_SPREAD];
    double recent; /* since the previous result */
    double overall;
} perf_result_t;

typedef struct perf_stats perf_stats_t;

struct perf_stats {
    uint64_t last_tick;
    uint64_t next_check_tick;
    uint64_t start_tick;
    double start_time;
    double result_time;
    uint64_t result_iterations;

    /* Set by the owner. */
    unsigned messages_per_iteration;
    double percentile_rank;
    void (*each_second)(const perf_result_t *result); /* may be NULL */

    perf_result_t final;
    uint64_t histogram[PERF_BUCKETS];
};

/* The cheapest steady counter. Its rate is found from the run itself. */
static inline uint64_t perf_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)(ucs_clock_seconds() * 1e9);
#endif
}

void perf_stats_start(perf_stats_t *stats);
void perf_stats_check_clock(perf_stats_t *stats);
void perf_stats_stop(perf_stats_t *stats);

/* Ends an iteration. */
static inline void perf_stats_count(perf_stats_t *stats)
{
    uint64_t now = perf_ticks();
    uint64_t ticks = now - stats->last_tick;
    unsigned shift = 63 - PERF_BUCKET_BITS - __builtin_clzll(ticks | (1 << PERF_BUCKET_BITS));

    stats->last_tick = now;
    stats->histogram[(shift << PERF_BUCKET_BITS) + (ticks >> shift)]++;
    if (__builtin_expect(now >= stats->next_check_tick, 0)) {
        perf_stats_check_clock(stats);
    }
}

#endif
