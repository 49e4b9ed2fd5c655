/* SPDX-License-Identifier: BSD-3-Clause */

/* Writing and reading the data of a round, with its stamp and its flow control. */
#ifndef UCC_COLL_SHM_TRANSFER_H
#define UCC_COLL_SHM_TRANSFER_H

#include <ucc/coll/shm/rounds.h>

/* ---- Writing ---- */

static inline bool rounds_have_header(ucc_rounds_t *rounds, uint64_t round)
{
    const ucc_segment_t *segment = rounds->segment;

    assert(round >= rounds->start && round < segment->position);
    return ucs_likely(round < segment->read_until + segment->header_count) ||
           ucc_rounds_poll_readers(rounds, round + 1 - segment->header_count);
}

/* A slot, and the header too, for a round. NULL if the rank has to wait. */
static inline char *rounds_open_slot(ucc_rounds_t *rounds, uint64_t round, size_t length,
                                     bool may_trade)
{
    uint64_t wanted;
    char *slot = NULL;

    if (rounds_have_header(rounds, round)) {
        do {
            slot = ucc_slots_take(rounds->segment, length, may_trade, round + 1, &wanted);
        } while (slot == NULL && ucc_rounds_poll_readers(rounds, wanted));
    }
    return slot;
}

static UCS_F_ALWAYS_INLINE void rounds_fill(ucc_rounds_t *rounds, char *cell, const char *data,
                                            size_t length)
{
    if (ucs_distance_is_due(&rounds->segment->distance, length)) {
        ucc_segment_measure_distance(rounds->segment);
    }
    if (ucs_distance_streams(&rounds->segment->distance, length)) {
        ucs_copy_streaming(cell, data, length);
    } else {
        ucs_copy(cell, data, length);
    }
}

/* ucs_copy() for up to UCC_SEGMENT_INLINE bytes, with no call. */
static UCS_F_ALWAYS_INLINE void rounds_copy_inline(char *to, const char *from, size_t length)
{
    if (length <= 32) {
        ucs_copy(to, from, length);
    } else if (length <= 64) {
        ucs_copy_ends(to, from, length, 32);
    } else if (length <= 128) {
        ucs_copy_ends(to, from, length, 64);
    } else {
        ucs_copy_ends(to, from, length, 128);
    }
}

static inline uint64_t rounds_make_stamp(uint64_t round, unsigned stage)
{
    return round << STAMP_ROUND_SHIFT | stage << STAMP_STAGE_SHIFT;
}

/* `length` is that of the data in the header, or STAMP_IN_SLOT. */
static inline void rounds_stamp(const ucc_rounds_t *rounds, ucc_header_t *header, uint64_t round,
                                unsigned stage, size_t length)
{
    uint64_t stamp = rounds_make_stamp(round, stage) + rounds->number + length;

    assert(length <= UCC_SEGMENT_INLINE || length == STAMP_IN_SLOT);
    assert(stage > 0 && stage < STAMP_STAGES);

    /* Release; pairs with the acquire in rounds_is_stamped(). */
    atomic_store_explicit(&header->stamp, stamp, memory_order_release);
}

static inline void rounds_post_inline(const ucc_rounds_t *rounds, ucc_header_t *header,
                                      size_t length)
{
    header->signature = rounds->signature;
    rounds_stamp(rounds, header, rounds->start, 1, length);
}

/* The header is written last, since readers poll its line. */
static inline void rounds_post_slot(const ucc_rounds_t *rounds, uint64_t round, const char *slot)
{
    const ucc_segment_t *segment = rounds->segment;
    ucc_header_t *header = rounds_own_header(rounds, round);

    header->signature = rounds->signature;
    header->slot = (size_t)(slot - segment->base);
    header->next_slot = (size_t)(segment->slots.next - segment->base);
    header->is_traded = segment->slots.ring_end != round + 1;
    rounds_stamp(rounds, header, round, 1, STAMP_IN_SLOT);
}

/* ---- Reading ---- */

static inline bool rounds_note_mismatch(ucc_rounds_t *rounds, uint32_t writer)
{
    rounds->awaited = writer;
    rounds->mismatch = true;
    return false;
}

static inline bool rounds_is_stamped(ucc_rounds_t *rounds, uint32_t writer,
                                     const ucc_header_t *header, uint64_t round, unsigned stage,
                                     size_t length)
{
    uint64_t found = atomic_load_explicit(&header->stamp, memory_order_acquire);

    if (found < rounds_make_stamp(round, stage)) {
        return rounds_block_on(rounds, writer, &header->stamp, rounds_make_stamp(round, stage));
    }
    return ucs_likely((found & ~rounds_make_stamp(0, STAMP_STAGES - 1)) ==
                          rounds_make_stamp(round, 0) + rounds->number + length &&
                      header->signature == rounds->signature) ||
           rounds_note_mismatch(rounds, writer);
}

/* A writer's inline data in a step of one round, or NULL. */
static UCS_F_ALWAYS_INLINE const char *rounds_find_inline(ucc_rounds_t *rounds, uint32_t writer,
                                                          size_t length)
{
    ucc_header_t *header = rounds_header(rounds->segment, writer, rounds->start);
    const char *data = rounds_inline(header, length);

    for (size_t done = 0; done < length; done += UCS_CACHE_LINE) {
        __builtin_prefetch(data + done);
    }
    return rounds_is_stamped(rounds, writer, header, rounds->start, 1, length) ? data : NULL;
}

/*
 * The header of a writer's slot, or NULL. The first `length` bytes from `offset` are fetched along
 * with the header and not after it, from where the writer has expected the slot to be. In a pair
 * this must succeed only once for a round.
 */
static inline const ucc_header_t *rounds_find_slot(ucc_rounds_t *rounds, uint32_t writer,
                                                   uint64_t round, size_t offset, size_t length)
{
    ucc_segment_t *segment = rounds->segment;
    const ucc_header_t *header = rounds_header(segment, writer, round);
    ucc_segment_part_t *part = &segment->parts[writer];

    for (size_t done = 0; done < ucs_min(length, ROUNDS_PREFETCH); done += UCS_CACHE_LINE) {
        __builtin_prefetch(UCS_PTR_BYTE_OFFSET(segment->base, part->next_slot + offset + done));
    }
    if (!rounds_is_stamped(rounds, writer, header, round, 1, STAMP_IN_SLOT)) {
        return NULL;
    }
    part->next_slot = header->next_slot;
    if (header->is_traded) {
        ucc_slots_accept(&segment->slots, rounds_slot(segment, header));
    }
    return header;
}

static inline void rounds_deliver(char *to, const char *from, size_t length, bool streams)
{
    if (streams) {
        ucs_copy_streaming(to, from, length);
    } else {
        ucs_copy(to, from, length);
    }
}

/* A reader takes this many writers, in the order of rounds_writer(). */
static inline uint32_t rounds_writer_count(const ucc_rounds_t *rounds)
{
    return rounds->flow & FLOW_FROM_ROOT ? 1 : rounds->group->size - 1;
}

static inline uint32_t rounds_writer(const ucc_rounds_t *rounds, uint32_t index)
{
    const ucc_group_t *group = rounds->group;

    return rounds->flow & FLOW_FROM_ROOT ? rounds->root
                                         : ucc_group_before(group, group->rank, index + 1);
}

/* Whether this rank copies a block from its own source to its own destination. */
static inline bool rounds_keep_own(const ucc_rounds_t *rounds)
{
    return rounds->reducer == NULL &&
           (rounds->flow & FLOW_FROM_ROOT ? rounds->writes : rounds->reads);
}

/* Tells the writers that this rank has finished reading all rounds before `end`. */
static inline void rounds_consume(ucc_rounds_t *rounds, uint64_t end)
{
    ucc_segment_t *segment = rounds->segment;

    assert(end > rounds->consumed && end <= segment->position);
    rounds->consumed = end;

    /* Every other rank has posted in this step, and so has consumed all earlier ones. */
    if (rounds->reads && rounds_writer_count(rounds) == rounds->group->size - 1 &&
        segment->read_until < rounds->start) {
        segment->read_until = rounds->start;
    }
    /* Release; pairs with ucc_rounds_poll_readers() and segment_has_readers(). */
    atomic_store_explicit(&segment->parts[rounds->group->rank].ctrl->consumed, end,
                          memory_order_release);
}

/*
 * Ends a step of one round. The next is likely to be like it, so this prefetches for writing the
 * next header, and the place of `length` bytes of data. That saves the next post its misses.
 */
static inline void rounds_end(ucc_rounds_t *rounds, size_t length)
{
    const ucc_segment_t *segment = rounds->segment;
    ucc_header_t *header = rounds_own_header(rounds, segment->position);

    rounds_consume(rounds, segment->position);
    const char *data =
        length > UCC_SEGMENT_INLINE ? segment->slots.next : rounds_inline(header, length);
    for (size_t done = 0; done < ucs_min(length, ROUNDS_WRITE_PREFETCH); done += UCS_CACHE_LINE) {
        ucs_prefetch_for_write(UCS_PTR_BYTE_OFFSET(data, done));
    }
    ucs_prefetch_for_write(&header->stamp);
}

#endif
