/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing a writer's slots (slots.h). */
#include <ucc/coll/shm/pool.h>

#include <assert.h>

enum {
    SLOTS_IN_WINDOW = 4, /* at least */
    /* A page fault costs a few fillings of the page, so growing this late loses a few percent. */
    SLOTS_LAPS_TO_GROW = 64,
    /* Traded slots that are held back, since lines that are reused at once move more slowly. */
    SLOTS_TRADED_KEPT = 3
};

void ucc_slots_start_trading(ucc_segment_t *segment, char *area)
{
    ucc_slots_t *slots = &segment->slots;

    slots->traded_size = ucc_slots_usual(segment->ring_size);
    for (unsigned i = 0; i < UCC_SLOTS_TRADED / 2; i++) {
        ucc_slots_accept(slots, area + i * slots->traded_size);
    }
}

static size_t ring_next_offset(const ucc_slots_t *slots, size_t length)
{
    return slots->cursor + length <= slots->window ? slots->cursor : 0;
}

/*
 * Some processors write a line sooner once it has left its reader's cache, which a larger window
 * gives time for. Ranks that share a core do better to keep theirs in it. Touching the new pages at
 * once lets each reader map many of them in one fault.
 */
static void ring_end_lap(ucc_segment_t *segment)
{
    ucc_slots_t *slots = &segment->slots;

    if (++slots->laps == SLOTS_LAPS_TO_GROW && slots->window < segment->ring_size &&
        !segment->shares_cores) {
        slots->window = ucs_min(2 * slots->window, segment->ring_size);
        slots->laps = 0;
        ucc_pool_touch(slots->ring, slots->window, ucs_machine_page_size());
    }
}

static char *ring_take(ucc_segment_t *segment, size_t length, uint64_t end, uint64_t *wanted_p)
{
    ucc_slots_t *slots = &segment->slots;
    unsigned shift = (unsigned)__builtin_ctzl(segment->ring_size / UCC_SLOTS_SECTIONS);

    assert(length != 0 && length <= segment->ring_size / 2 && end >= slots->ring_end);
    slots->window = ucs_min(ucs_max(slots->window, SLOTS_IN_WINDOW * length), segment->ring_size);

    /* If the slot starts within a section, the one before it has found that section free. */
    size_t offset = ring_next_offset(slots, length);
    size_t last = (offset + length - 1) >> shift;
    uint64_t wanted = 0;
    for (size_t section = (offset + UCS_MASK(shift)) >> shift; section <= last; section++) {
        wanted = ucs_max(wanted, slots->section_ends[section]);
    }
    if (wanted > segment->read_until) {
        *wanted_p = wanted;
        return NULL;
    }

    if (ucs_unlikely(slots->ring == NULL)) {
        ucc_pool_lend_ring(segment);
    }
    for (size_t section = offset >> shift; section <= last; section++) {
        slots->section_ends[section] = end;
    }
    slots->ring_end = end;
    slots->cursor = offset + length;
    if (offset == 0) {
        ring_end_lap(segment);
    }
    slots->next = slots->ring + ring_next_offset(slots, length);
    return slots->ring + offset;
}

char *ucc_slots_take(ucc_segment_t *segment, size_t length, bool may_trade, uint64_t end,
                     uint64_t *wanted_p)
{
    ucc_slots_t *slots = &segment->slots;

    /* Streaming stores bypass the cache, and so gain nothing from trading. */
    if (!may_trade || slots->traded_count <= SLOTS_TRADED_KEPT || length > slots->traded_size ||
        ucs_distance_streams(&segment->distance, length)) {
        return ring_take(segment, ucs_align_up(length, UCS_CACHE_LINE), end, wanted_p);
    }

    char *slot = slots->traded[slots->traded_first++ % UCC_SLOTS_TRADED];
    slots->traded_count--;
    slots->next = slots->traded[slots->traded_first % UCC_SLOTS_TRADED];
    return slot;
}
