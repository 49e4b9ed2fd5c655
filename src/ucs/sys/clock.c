/* SPDX-License-Identifier: BSD-3-Clause */

/* Calibrating the rough clock against the monotonic one. */
#include <ucs/sys/clock.h>

#include <pthread.h>

#define CLOCK_INTERVAL 20e-6

enum {
    CLOCK_TRIES = 4,
    CLOCK_MAX_SAMPLES = 10000
};

typedef struct {
    double seconds;
    uint64_t rough;
} clock_sample_t;

static double clock_scale = 1;

/* Reads both clocks, and keeps the closest pair, since the thread may be preempted between them. */
static clock_sample_t clock_sample(void)
{
    clock_sample_t best = {0};
    uint64_t best_gap = UINT64_MAX;

    for (unsigned i = 0; i < CLOCK_TRIES; i++) {
        uint64_t before = ucs_clock_rough_ns();
        double seconds = ucs_clock_seconds();
        uint64_t gap = ucs_clock_rough_ns() - before;
        if (gap < best_gap) {
            best = (clock_sample_t){seconds, before + gap / 2};
            best_gap = gap;
        }
    }
    return best;
}

static void clock_calibrate(void)
{
    clock_sample_t start = clock_sample();
    clock_sample_t end = start;

    for (unsigned i = 0; i < CLOCK_MAX_SAMPLES && end.seconds - start.seconds < CLOCK_INTERVAL;
         i++) {
        end = clock_sample();
    }

    /* Counters tick at 0.8 to 6 GHz. Any other result comes from a coarse or stepping clock. */
    double scale = (end.seconds - start.seconds) * 1e9 / (double)(end.rough - start.rough);
    if (scale >= 0.33 && scale <= 2.5) {
        clock_scale = scale;
    }
}

double ucs_clock_rough_scale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, clock_calibrate);
    return clock_scale;
}
