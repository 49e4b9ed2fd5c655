/* SPDX-License-Identifier: BSD-3-Clause */

/* Timing a cache line's trip, and keeping single results from changing the verdict. */
#include <ucs/sys/distance.h>

#include <ucs/config/config.h>
#include <ucs/sys/clock.h>
#include <ucs/sys/math.h>
#include <ucs/sys/profile.h>

enum {
    /* On Zen 3 a trip takes about 40 of these within a group of cores, and 160 between groups. */
    DISTANCE_FAR_ROUGH_NS = 90,
    DISTANCE_DOUBTS = 3,
    DISTANCE_PAUSE = 512 * UCS_KIB,
    DISTANCE_PAUSE_IN_DOUBT = 16 * UCS_KIB
};

void ucs_distance_init(ucs_distance_t *distance, size_t stream_from)
{
    *distance = stream_from == UCS_CONFIG_SIZE_AUTO
                    ? (ucs_distance_t){.stream_from = ucs_profile()->stream_from, .measures = true}
                    : (ucs_distance_t){.stream_from = stream_from, .far = true};
}

/* The time after everything before the call, and before everything after it. */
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

void ucs_distance_note(ucs_distance_t *distance, int64_t trip)
{
    if ((trip > DISTANCE_FAR_ROUGH_NS) == distance->far) {
        distance->doubts = 0;
    } else if (++distance->doubts == DISTANCE_DOUBTS) {
        distance->doubts = 0;
        distance->far = !distance->far;
    }
    distance->pause = distance->doubts == 0 ? DISTANCE_PAUSE : DISTANCE_PAUSE_IN_DOUBT;
}

uint64_t ucs_distance_measure(ucs_distance_t *distance, const void *word, uint64_t known)
{
    /* Stores that are still on their way would hold the load up. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);

    uint64_t before = distance_clock();
    uint64_t start = distance_clock();
    uint64_t value = __atomic_load_n((const uint64_t *)word, __ATOMIC_RELAXED);
    uint64_t end = distance_clock();

    if (value != known) {
        ucs_distance_note(distance, (int64_t)(end - start) - (int64_t)(start - before));
    } else {
        distance->pause = DISTANCE_PAUSE_IN_DOUBT;
    }
    return value;
}
