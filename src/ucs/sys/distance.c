/* SPDX-License-Identifier: BSD-3-Clause */

/* Timing the transfer of a cache line, with hysteresis against outliers. */
#include <ucs/sys/distance.h>

#include <ucs/sys/clock.h>
#include <ucs/sys/math.h>
#include <ucs/sys/profile.h>

enum {
    /* On Zen 3 a transfer takes about 30 ns under one L3 cache, and 125 ns between two. */
    DISTANCE_FAR_NS = 70,
    DISTANCE_OUTLIERS_TO_SWITCH = 3,
    /* Bytes between measurements. */
    DISTANCE_INTERVAL = 512 * UCS_KIB,
    DISTANCE_RETRY_INTERVAL = 16 * UCS_KIB
};

void ucs_distance_init(ucs_distance_t *distance, size_t stream_from)
{
    *distance = stream_from == UCS_SIZE_AUTO
                    ? (ucs_distance_t){.stream_from = ucs_profile()->stream_from, .measures = true}
                    : (ucs_distance_t){.stream_from = stream_from, .far = true};
}

/* Reads the clock, with no instruction reordered across the read. */
static UCS_F_ALWAYS_INLINE uint64_t distance_clock(void)
{
#ifdef __x86_64__
    __builtin_ia32_lfence();
    uint64_t now = ucs_clock_rough_ns();
    __builtin_ia32_lfence();
    return now;
#else
    return ucs_clock_rough_ns();
#endif
}

void ucs_distance_note(ucs_distance_t *distance, int64_t latency_ns)
{
    if ((latency_ns > DISTANCE_FAR_NS) == distance->far) {
        distance->outliers = 0;
    } else if (++distance->outliers == DISTANCE_OUTLIERS_TO_SWITCH) {
        distance->outliers = 0;
        distance->far = !distance->far;
    }
    distance->countdown = distance->outliers == 0 ? DISTANCE_INTERVAL : DISTANCE_RETRY_INTERVAL;
}

uint64_t ucs_distance_measure(ucs_distance_t *distance, const void *word, uint64_t known)
{
    /* Drain the store buffer, which would delay the load. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);

    uint64_t before = distance_clock();
    uint64_t start = distance_clock();
    uint64_t value = __atomic_load_n((const uint64_t *)word, __ATOMIC_RELAXED);
    uint64_t end = distance_clock();

    if (value != known) {
        int64_t rough = (int64_t)(end - start) - (int64_t)(start - before);
        ucs_distance_note(distance, (int64_t)((double)rough * ucs_clock_rough_scale()));
    } else {
        distance->countdown = DISTANCE_RETRY_INTERVAL;
    }
    return value;
}
