/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Where a writer puts data that is too long for a header. It chooses alone, and names the place in
 * the header.
 *
 * Slots follow each other in a window at the start of its ring. The first window has its pages from
 * the start. It grows for long slots, and once it has been filled many times. So page faults never
 * take much of the time, and a team that moves little data keeps little memory.
 *
 * The two ranks of a pair also trade slots: one that a rank has read becomes its own to write. The
 * read has brought the lines to its cache, so it need not fetch them from the other core again, as
 * it must those of its ring. That halves the transfers between the cores while data flows both
 * ways.
 */
#ifndef UCC_COLL_SHM_SLOTS_H
#define UCC_COLL_SHM_SLOTS_H

#include <ucc/core/types.h>

#include <ucs/sys/math.h>

BEGIN_C_DECLS

enum {
    UCC_SLOTS_USUAL = 32 * UCS_KIB, /* with a core for each rank */
    UCC_SLOTS_FIRST_WINDOW = 4 * UCC_SLOTS_USUAL,
    UCC_SLOTS_SECTIONS = 64, /* of a ring */
    UCC_SLOTS_TRADED = 16    /* of a pair; each rank starts with half */
};

typedef struct {
    char *ring; /* NULL while this rank has none */
    size_t window;
    unsigned laps;     /* of the window, since it has last grown */
    size_t cursor;     /* the end of the last slot in the ring */
    uint64_t ring_end; /* the round after the last that has a slot there */
    const char *next;  /* where the next slot is, if it is as long as the last */
    /* The traded slots that this rank has, from the oldest. */
    size_t traded_size; /* 0 if it does not trade */
    unsigned traded_first;
    unsigned traded_count;
    char *traded[UCC_SLOTS_TRADED];
    uint64_t section_ends[UCC_SLOTS_SECTIONS]; /* as `ring_end`, for each section */
} ucc_slots_t;

/* The slot of a ring's size that suits ranks with a core each. Traded slots have this size. */
static inline size_t ucc_slots_usual(size_t ring_size)
{
    return ucs_min(ring_size / 4, UCC_SLOTS_USUAL);
}

/* Gives a rank of a pair its first slots to trade. */
void ucc_slots_start_trading(ucc_segment_t *segment, char *area);

/*
 * A slot of up to half the ring, which is in use in the rounds before `end`. `may_trade` says that
 * its reader will call ucc_slots_accept(). If the result is NULL, try again once this rank's data
 * of the rounds before `*wanted_p` has been read.
 */
char *ucc_slots_take(ucc_segment_t *segment, size_t length, bool may_trade, uint64_t end,
                     uint64_t *wanted_p);

/* Takes over a traded slot. The reader must be done with it before it takes a slot again. */
static inline void ucc_slots_accept(ucc_slots_t *slots, char *slot)
{
    slots->traded[(slots->traded_first + slots->traded_count++) % UCC_SLOTS_TRADED] = slot;
}

END_C_DECLS

#endif
