/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared by the steps that work in a segment: addressing, stamps, flow control and waiting. */
#ifndef UCC_COLL_SHM_ROUNDS_H
#define UCC_COLL_SHM_ROUNDS_H

#include <ucc/coll/shm/pool.h>

#include <assert.h>

/*
 * A stamp is the sum of its round's position, a level, and a check. The check has the low bits of
 * the collective's number, and the length of the data in the header. With that, and the signature
 * where the data is in the ring, a reader sees whether the writer has given the same size.
 */
enum {
    STAMP_IN_RING = 63, /* in place of a length */
    STAMP_NUMBER_SHIFT = 6,
    STAMP_NUMBER_MASK = 7,
    STAMP_POSTED = 1 << 9,
    STAMP_SLICED = 1 << 10
};

/* Who writes and who reads. Without the first two, everybody does both. */
enum {
    FLOW_FROM_ROOT = UCS_BIT(0),
    FLOW_TO_ROOT = UCS_BIT(1),
    FLOW_PERSONAL = UCS_BIT(2), /* each reader gets its own block of the source, in its own cell */
    FLOW_SLICED = UCS_BIT(3)
};

#define ROUNDS_NOT_BEGUN UINT64_MAX
#define ROUNDS_NO_RANK   UINT32_MAX

enum {
    ROUNDS_PREFETCH = 4 * UCS_CACHE_LINE,
    ROUNDS_WRITE_PREFETCH = 16 * UCS_CACHE_LINE, /* as many misses as a core can have in flight */
    ROUNDS_SPINS = 32 /* about a microsecond; a longer call would keep UCP from yielding */
};

/* The first member of such a step. */
typedef struct {
    ucc_step_t super;
    ucc_segment_t *segment;
    const ucc_group_t *group;
    const ucc_reducer_t *reducer;
    uint32_t root;
    uint8_t flow;
    bool writes;
    bool reads;
    size_t stride; /* between the cells of a slot */
    size_t slot;   /* what a round takes of the ring; a power of two */
    /* The state of a run. */
    uint64_t start;
    uint64_t signature;
    unsigned number; /* its part of a stamp */
    bool adopted;    /* it began on the taskless path */
    bool mismatch;   /* `awaited` runs another collective */
    uint32_t seen;   /* how many writers have been read in the oldest round */
    unsigned stalls;
    uint32_t awaited;                /* the rank that the run last blocked on, */
    const _Atomic uint64_t *watched; /* its stamp or its `consumed`, */
    uint64_t wanted;                 /* and the value that this has to reach */
} ucc_rounds_t;

/* Both take the longest block that one rank has for another. The first needs equal ones. */
void ucc_shm_plan_single(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t block);
void ucc_shm_plan_pipeline(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t block);

/* A step that is added while its task runs has no turn at the segment, unless the task has. */
static inline bool ucc_shm_can_run(const ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_segment_t *segment = coll->group->segment;

    return segment != NULL && task->ordered && (!task->planned || task->uses_segment) &&
           (coll->reducer == NULL || coll->reducer->element <= segment->max_element);
}

/* ucc_shm_try() for the two kinds of step that are one round. */
ucc_status_t ucc_shm_try_single(ucc_team_t *team, const ucc_coll_t *coll, uint8_t flow,
                                size_t block, ucc_task_t **task_p);
ucc_status_t ucc_shm_try_vector(ucc_team_t *team, const ucc_coll_t *coll, ucc_task_t **task_p);

/* A task whose one step is a copy of this one, which has begun. NULL if there is no memory. */
ucc_task_t *ucc_rounds_adopt(ucc_team_t *team, const ucc_rounds_t *rounds, size_t size,
                             ucc_status_t (*run)(ucc_task_t *, ucc_step_t *));

/*
 * Returns a rank that has consumed less than `wanted`, or else updates `min_consumed` and returns
 * ROUNDS_NO_RANK.
 */
uint32_t ucc_segment_poll_consumed(ucc_segment_t *segment, uint64_t wanted);
void ucc_segment_measure_distance(ucc_segment_t *segment);

/*
 * Called after the `tries`-th blocked attempt in a row. UCC_OK says to try again, and anything else
 * is for the step to return.
 */
ucc_status_t ucc_rounds_wait(ucc_task_t *task, ucc_rounds_t *rounds, unsigned tries);

/* ---- Planning ---- */

static inline size_t rounds_slot_for(size_t length)
{
    return length <= UCC_SEGMENT_UNIT ? UCC_SEGMENT_UNIT
                                      : (size_t)1 << (64 - __builtin_clzl(length - 1));
}

static inline uint32_t rounds_cells(const ucc_group_t *group, uint8_t flow)
{
    return flow & FLOW_PERSONAL ? group->size - !(flow & FLOW_SLICED) : 1;
}

/* Small cells lie close together. Others start on a cache line, so that none is shared. */
static inline size_t rounds_stride_for(size_t block)
{
    return block < UCS_CACHE_LINE ? block : ucs_align_up(block, UCS_CACHE_LINE);
}

static UCS_F_ALWAYS_INLINE void rounds_init(ucc_rounds_t *rounds, const ucc_coll_t *coll,
                                            uint8_t flow)
{
    bool is_root = coll->root == coll->group->rank;

    rounds->adopted = false;
    rounds->segment = coll->group->segment;
    rounds->group = coll->group;
    rounds->reducer = coll->reducer;
    rounds->root = coll->root;
    rounds->flow = flow;
    rounds->writes =
        is_root ? (flow & (FLOW_TO_ROOT | FLOW_SLICED)) != FLOW_TO_ROOT : !(flow & FLOW_FROM_ROOT);
    rounds->reads = !(flow & (is_root ? FLOW_FROM_ROOT : FLOW_TO_ROOT));
}

/* ---- Addressing ---- */

static inline ucc_ctrl_t *rounds_ctrl(const ucc_segment_t *segment, uint32_t rank)
{
    return segment->parts[rank].ctrl;
}

static inline ucc_header_t *rounds_header(const ucc_segment_t *segment, uint32_t rank,
                                          uint64_t position)
{
    return &rounds_ctrl(segment, rank)
                ->headers[(position & (segment->ring_size - 1)) / UCC_SEGMENT_UNIT];
}

/* The slot of a header that has been stamped. */
static inline char *rounds_slot(const ucc_segment_t *segment, uint32_t rank,
                                const ucc_header_t *header)
{
    return segment->parts[rank].rings + header->ring_offset;
}

/* A writer's cells are for the ranks after it, in order. The one for itself comes last. */
static inline size_t rounds_cell(const ucc_rounds_t *rounds, uint32_t writer, uint32_t reader)
{
    return rounds->flow & FLOW_PERSONAL
               ? ucc_group_before(rounds->group, reader, writer + 1) * rounds->stride
               : 0;
}

/* ---- Running ---- */

/* Reserves the next `count` rounds, for the collective with this number and signature. */
static UCS_F_ALWAYS_INLINE void rounds_reserve(ucc_rounds_t *rounds, size_t count, uint64_t number,
                                               uint64_t signature)
{
    ucc_segment_t *segment = rounds->segment;

    assert(ucs_is_power_of_two(rounds->slot));
    assert(rounds->slot >= UCC_SEGMENT_UNIT && rounds->slot <= segment->ring_size / 2);
    rounds->start = ucs_align_up(segment->position, rounds->slot);
    rounds->signature = signature;
    rounds->number = (number & STAMP_NUMBER_MASK) << STAMP_NUMBER_SHIFT;
    rounds->mismatch = false;
    rounds->seen = 0;
    rounds->stalls = 0;
    segment->position = rounds->start + count * rounds->slot;
}

/* Whether a step is called for the first time in a run. */
static inline bool rounds_are_fresh(const ucc_task_t *task, const ucc_rounds_t *rounds)
{
    return !task->resumed && !rounds->adopted;
}

/* Reserves them once it is the task's turn at the segment. Returns whether the run has begun. */
static inline bool rounds_begin(const ucc_task_t *task, ucc_rounds_t *rounds, size_t count)
{
    assert(task->uses_segment && task->ordered);
    if (!rounds_are_fresh(task, rounds) && rounds->start != ROUNDS_NOT_BEGUN) {
        return true;
    }
    if (ucs_unlikely(task->team->turns.next != &task->turn)) {
        rounds->start = ROUNDS_NOT_BEGUN;
        return false;
    }
    rounds_reserve(rounds, count, task->number, task->signature);
    return true;
}

static inline void rounds_pause(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Called after a blocked attempt on the taskless path. Returns whether to make another. */
static UCS_F_ALWAYS_INLINE bool rounds_spin(const ucc_rounds_t *rounds, unsigned tries)
{
    if (tries >= ROUNDS_SPINS || rounds->mismatch || rounds->segment->oversubscribed) {
        return false;
    }
    rounds_pause();
    return true;
}

static inline bool rounds_block_on(ucc_rounds_t *rounds, uint32_t rank,
                                   const _Atomic uint64_t *word, uint64_t wanted)
{
    rounds->awaited = rank;
    rounds->watched = word;
    rounds->wanted = wanted;
    return false;
}

static inline bool rounds_have_room(ucc_rounds_t *rounds, uint64_t position)
{
    ucc_segment_t *segment = rounds->segment;
    uint64_t end = position + rounds->slot;

    if (ucs_likely(end <= segment->min_consumed + segment->ring_size)) {
        return true;
    }

    uint64_t wanted = end - segment->ring_size;
    uint32_t behind = ucc_segment_poll_consumed(segment, wanted);
    return behind == ROUNDS_NO_RANK ||
           rounds_block_on(rounds, behind, &rounds_ctrl(segment, behind)->consumed, wanted);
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

/* This rank's slot in a round for which it has room. */
static inline char *rounds_open_slot(const ucc_rounds_t *rounds, uint64_t position)
{
    ucc_segment_t *segment = rounds->segment;

    assert(position % rounds->slot == 0);
    assert(position >= segment->ring_end && position + rounds->slot <= segment->position);
    assert(position + rounds->slot <= segment->min_consumed + segment->ring_size);
    if (ucs_unlikely(segment->ring == NULL)) {
        ucc_pool_lend_ring(segment);
    }
    segment->ring_end = position + rounds->slot;
    return segment->ring + (position & (segment->ring_size - 1));
}

/* `length` is that of the data in the header, or STAMP_IN_RING. */
static inline void rounds_stamp(const ucc_rounds_t *rounds, ucc_header_t *header, uint64_t stamp,
                                size_t length)
{
    assert(length <= UCC_SEGMENT_INLINE || length == STAMP_IN_RING);

    /* Release; pairs with the acquire in rounds_is_stamped(). */
    atomic_store_explicit(&header->stamp, stamp + rounds->number + length, memory_order_release);
}

/* The header is written last, since readers poll its line. */
static inline void rounds_post_slot(const ucc_rounds_t *rounds, ucc_header_t *header,
                                    uint64_t position, const char *slot)
{
    header->signature = rounds->signature;
    header->ring_offset = (size_t)(slot - rounds->segment->parts[rounds->group->rank].rings);
    rounds_stamp(rounds, header, position + STAMP_POSTED, STAMP_IN_RING);
}

static inline bool rounds_note_mismatch(ucc_rounds_t *rounds, uint32_t writer)
{
    rounds->awaited = writer;
    rounds->mismatch = true;
    return false;
}

static inline bool rounds_is_stamped(ucc_rounds_t *rounds, uint32_t writer,
                                     const ucc_header_t *header, uint64_t stamp, size_t length)
{
    const uint64_t levels = STAMP_POSTED | STAMP_SLICED;
    uint64_t found = atomic_load_explicit(&header->stamp, memory_order_acquire);

    if (found < stamp) {
        return rounds_block_on(rounds, writer, &header->stamp, stamp);
    }
    return ucs_likely((found & ~levels) == (stamp & ~levels) + rounds->number + length &&
                      (length != STAMP_IN_RING || header->signature == rounds->signature)) ||
           rounds_note_mismatch(rounds, writer);
}

/*
 * The cell that a writer has for this rank in a step of one round, or NULL. Short data is fetched
 * along with the header and not after it, on the guess that the writer has kept its ring.
 */
static inline const char *rounds_find_cell(ucc_rounds_t *rounds, uint32_t writer, size_t length)
{
    ucc_segment_t *segment = rounds->segment;
    const ucc_header_t *header = rounds_header(segment, writer, rounds->start);
    size_t in_ring = rounds->start & (segment->ring_size - 1);
    size_t cell = rounds_cell(rounds, writer, rounds->group->rank);
    ucc_segment_part_t *part = &segment->parts[writer];

    for (size_t offset = 0; offset < ucs_min(length, ROUNDS_PREFETCH); offset += UCS_CACHE_LINE) {
        __builtin_prefetch(part->last_ring + in_ring + cell + offset);
    }
    if (!rounds_is_stamped(rounds, writer, header, rounds->start + STAMP_POSTED, STAMP_IN_RING)) {
        return NULL;
    }

    const char *slot = rounds_slot(segment, writer, header);
    part->last_ring = slot - in_ring;
    return slot + cell;
}

/* A reader that copies takes this many writers, in the order of rounds_writer(). */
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

/* Tells the writers that this rank has finished reading everything before `position`. */
static inline void rounds_consume(const ucc_rounds_t *rounds, uint64_t position)
{
    ucc_segment_t *segment = rounds->segment;

    assert(position > rounds->start && position <= segment->position);

    /* Every other rank has posted in this collective, and so has consumed all earlier ones. */
    if (rounds->reads && rounds_writer_count(rounds) == rounds->group->size - 1 &&
        segment->min_consumed < rounds->start) {
        segment->min_consumed = rounds->start;
    }
    /* Release; pairs with ucc_segment_poll_consumed() and segment_has_readers(). */
    atomic_store_explicit(&rounds_ctrl(segment, rounds->group->rank)->consumed, position,
                          memory_order_release);
}

/*
 * Ends a step of one round. The next is likely to be like it, so this prefetches for writing the
 * next header, and the first `in_ring` bytes of the next slot. That saves the next post its misses.
 */
static inline void rounds_end(const ucc_rounds_t *rounds, size_t in_ring)
{
    const ucc_segment_t *segment = rounds->segment;
    size_t start = segment->position & (segment->ring_size - 1);
    size_t end = start + (segment->ring != NULL ? ucs_min(in_ring, ROUNDS_WRITE_PREFETCH) : 0);

    rounds_consume(rounds, segment->position);
    for (size_t offset = start; offset < end; offset += UCS_CACHE_LINE) {
        ucs_prefetch_for_write(segment->ring + offset);
    }
    ucs_prefetch_for_write(rounds_header(segment, rounds->group->rank, segment->position));
}

#endif
