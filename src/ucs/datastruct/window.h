/* SPDX-License-Identifier: BSD-3-Clause */

/* What the protocols over datagrams share: reading a packet's number, and pacing the sender. */
#ifndef UCS_DATASTRUCT_WINDOW_H
#define UCS_DATASTRUCT_WINDOW_H

#include <ucs/sys/math.h>

enum {
    UCS_WINDOW_GROWTH_DIVISOR = 8
};

/* A packet has the low half of its number. Of all with that half, how far the nearest is ahead. */
static inline int64_t ucs_window_distance(uint32_t low_half, uint64_t from)
{
    return (int32_t)(low_half - (uint32_t)from);
}

/* How much may be in flight halves with each round trip that loses a packet. */
static inline size_t ucs_window_after_loss(size_t allowance, size_t least)
{
    return ucs_max(allowance / 2, least);
}

/* It grows by an eighth with each that loses none. */
static inline size_t ucs_window_after_ack(size_t allowance, size_t acked, size_t most)
{
    return ucs_min(allowance + acked / UCS_WINDOW_GROWTH_DIVISOR, most);
}

#endif
