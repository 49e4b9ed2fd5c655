/* SPDX-License-Identifier: BSD-3-Clause */

/* Clocks. */
#ifndef UCS_SYS_CLOCK_H
#define UCS_SYS_CLOCK_H

#include <ucs/sys/compiler_def.h>

#include <stdint.h>
#include <time.h>

BEGIN_C_DECLS

#define UCS_NS_PER_US UINT64_C(1000)
#define UCS_NS_PER_MS UINT64_C(1000000)

/* Monotonic seconds. */
static inline double ucs_clock_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/*
 * Nanoseconds, right to within a factor of two, at the price of one instruction and no calibration.
 * It is for pacing only. Subtract unsigned, so that a step backwards looks like a long wait.
 */
static inline uint64_t ucs_clock_rough_ns(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc() / 2;
#else
    return (uint64_t)(ucs_clock_seconds() * 1e9);
#endif
}

/* The true length of a rough nanosecond, in nanoseconds. The first call measures it, for 20 us. */
double ucs_clock_rough_scale(void);

END_C_DECLS

#endif
