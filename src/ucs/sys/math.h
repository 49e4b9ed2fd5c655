/* SPDX-License-Identifier: BSD-3-Clause */

/* Arithmetic on sizes. */
#ifndef UCS_SYS_MATH_H
#define UCS_SYS_MATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCS_KIB ((size_t)1 << 10)
#define UCS_MIB ((size_t)1 << 20)

/* A size that is left for the library to choose. */
#define UCS_SIZE_AUTO (SIZE_MAX - 1)

static inline size_t ucs_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t ucs_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline bool ucs_is_power_of_two(size_t n)
{
    return n != 0 && (n & (n - 1)) == 0;
}

/* `alignment` is a power of two. */
static inline size_t ucs_align_up(size_t n, size_t alignment)
{
    return (n + alignment - 1) & ~(alignment - 1);
}

static inline size_t ucs_div_round_up(size_t n, size_t divisor)
{
    return n / divisor + (n % divisor != 0);
}

/* Whether [offset, offset + length) lies inside [0, size), with no overflow. */
static inline bool ucs_range_fits(size_t offset, size_t length, size_t size)
{
    return offset <= size && length <= size - offset;
}

#endif
