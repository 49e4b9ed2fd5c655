/* SPDX-License-Identifier: BSD-3-Clause */

/* A set of sequence numbers that all lie within a window of UCS_SEQ_SET_SPAN. */
#ifndef UCS_DATASTRUCT_SEQ_SET_H
#define UCS_DATASTRUCT_SEQ_SET_H

#include <stdbool.h>
#include <stdint.h>

enum {
    UCS_SEQ_SET_SPAN = 8192
};

typedef struct {
    uint64_t words[UCS_SEQ_SET_SPAN / 64];
} ucs_seq_set_t;

static inline bool ucs_seq_set_has(const ucs_seq_set_t *bits, uint64_t seq)
{
    return bits->words[seq % UCS_SEQ_SET_SPAN / 64] >> (seq % 64) & 1;
}

/* Adds or removes [from, to). */
static inline void ucs_seq_set_fill(ucs_seq_set_t *bits, uint64_t from, uint64_t to, bool value)
{
    while (from < to) {
        uint64_t count = to - from < 64 - from % 64 ? to - from : 64 - from % 64;
        uint64_t mask = UINT64_MAX >> (64 - count) << (from % 64);
        uint64_t *word = &bits->words[from % UCS_SEQ_SET_SPAN / 64];

        *word = value ? *word | mask : *word & ~mask;
        from += count;
    }
}

/* The first number in [from, to) that is in the set, or that is not; `to` if there is none. */
static inline uint64_t ucs_seq_set_find(const ucs_seq_set_t *bits, uint64_t from, uint64_t to,
                                        bool value)
{
    for (; from < to; from += 64 - from % 64) {
        uint64_t word = bits->words[from % UCS_SEQ_SET_SPAN / 64];
        uint64_t ahead = (value ? word : ~word) >> (from % 64);
        if (ahead != 0) {
            from += (uint64_t)__builtin_ctzll(ahead);
            break;
        }
    }
    return from < to ? from : to;
}

#endif
