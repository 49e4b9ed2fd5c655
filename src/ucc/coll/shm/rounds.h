/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared by the steps that work in a segment: addressing, stamps, flow control and waiting. */
#ifndef UCC_COLL_SHM_ROUNDS_H
#define UCC_COLL_SHM_ROUNDS_H

#include <ucc/coll/shm/pool.h>

#include <ucs/sys/profile.h>

#include <assert.h>

/*
 * A stamp is, from the top: its round, a stage, the low bits of the collective's number, and the
 * length of the data in the header. With the last two and the signature, a reader sees whether the
 * writer has given the same size.
 */
enum {
    STAMP_IN_SLOT = 255, /* in place of a length */
    STAMP_NUMBER_SHIFT = 8,
    STAMP_NUMBER_MASK = 7,
    STAMP_STAGE_SHIFT = 11,
    STAMP_STAGES = 64, /* from 1; only tree.c has more than one */
    STAMP_ROUND_SHIFT = 17
};

/* Who writes and who reads. Without the first two, everybody does both. */
enum {
    FLOW_FROM_ROOT = UCS_BIT(0),
    FLOW_TO_ROOT = UCS_BIT(1),
    FLOW_PERSONAL = UCS_BIT(2) /* each reader gets its own block of the source, in its own cell */
};

#define ROUNDS_NOT_BEGUN UINT64_MAX

enum {
    ROUNDS_PREFETCH = 4 * UCS_CACHE_LINE,
    ROUNDS_WRITE_PREFETCH = 16 * UCS_CACHE_LINE, /* as many misses as a core can have in flight */
    ROUNDS_SPINS = 32,         /* about a microsecond; a longer call would keep UCP from yielding */
    ROUNDS_SPINS_TO_YIELD = 4, /* the trip of a line, from a rank that is running */
    ROUNDS_SPINS_TO_RETURN = 10, /* about what a request costs a non-blocking caller */
    ROUNDS_YIELDS = 16,          /* the most in one call that makes no progress */
    UCC_TREE_MAX_SLICES = 64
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
    /* The state of a run. */
    uint64_t start;
    uint64_t consumed;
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

/* Slices have at least `least_slice` bytes. A gather has one, and fits in a usual slot. */
void ucc_shm_plan_tree(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t least_slice);

/* For an allgatherv whose blocks fit in a usual slot. */
void ucc_shm_plan_vector(ucc_task_t *task, const ucc_coll_t *coll);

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

/* Whether this rank's data of the rounds before `wanted` has been read. Updates `read_until`. */
bool ucc_rounds_poll_readers(ucc_rounds_t *rounds, uint64_t wanted);

void ucc_segment_measure_distance(ucc_segment_t *segment);

/*
 * Called after the `tries`-th blocked attempt in a row. UCC_OK says to try again, and anything else
 * is for the step to return.
 */
ucc_status_t ucc_rounds_wait(ucc_task_t *task, ucc_rounds_t *rounds, unsigned tries);

/*
 * Runs a step of `count` rounds, until it has consumed them all. `advance` tells whether it has
 * done anything, which is about `work` bytes.
 */
ucc_status_t ucc_rounds_run(ucc_task_t *task, ucc_rounds_t *rounds, size_t count, size_t work,
                            void (*begin)(ucc_rounds_t *),
                            bool (*advance)(ucc_task_t *, ucc_rounds_t *));

/* ---- Planning ---- */

static inline uint32_t rounds_cells(const ucc_group_t *group, uint8_t flow)
{
    return flow & FLOW_PERSONAL ? group->size - 1 : 1;
}

/* Small cells lie close together. Others start on a cache line, so that none is shared. */
static inline size_t rounds_stride_for(size_t block)
{
    return block < UCS_CACHE_LINE ? block : ucs_align_up(block, UCS_CACHE_LINE);
}

/* What a block for each reader takes of a slot. */
static inline size_t rounds_slot_length(const ucc_group_t *group, uint8_t flow, size_t block)
{
    return (rounds_cells(group, flow) - 1) * rounds_stride_for(block) + block;
}

/* Results that together overflow the cache are streamed. Ranks need not agree on this. */
static inline bool rounds_result_streams(const ucc_coll_t *coll, uint8_t flow)
{
    return coll->dst.length >=
           ucs_profile()->cache_size / (flow & FLOW_TO_ROOT ? 1 : coll->group->size);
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
    rounds->writes = !(flow & (is_root ? FLOW_TO_ROOT : FLOW_FROM_ROOT));
    rounds->reads = !(flow & (is_root ? FLOW_FROM_ROOT : FLOW_TO_ROOT));
}

/* ---- Addressing ---- */

static inline ucc_header_t *rounds_header(const ucc_segment_t *segment, uint32_t rank,
                                          uint64_t round)
{
    return &segment->parts[rank].ctrl->headers[round & (segment->header_count - 1)];
}

static inline ucc_header_t *rounds_own_header(const ucc_rounds_t *rounds, uint64_t round)
{
    return rounds_header(rounds->segment, rounds->group->rank, round);
}

/* Where inline data of this length lies: from the start of a line, and as near the stamp as fits.
 */
static inline char *rounds_inline(ucc_header_t *header, size_t length)
{
    return header->data + ((UCC_SEGMENT_INLINE - length) & ~(size_t)(UCS_CACHE_LINE - 1));
}

/* The slot of a header that has been stamped. */
static inline char *rounds_slot(const ucc_segment_t *segment, const ucc_header_t *header)
{
    return segment->base + header->slot;
}

/* A writer's cells are for the ranks after it, in order. */
static inline size_t rounds_cell(const ucc_rounds_t *rounds, uint32_t writer, size_t stride)
{
    return rounds->flow & FLOW_PERSONAL
               ? ucc_group_before(rounds->group, rounds->group->rank, writer + 1) * stride
               : 0;
}

/* ---- Beginning and waiting ---- */

/* Reserves the next `count` rounds, for the collective with this number and signature. */
static UCS_F_ALWAYS_INLINE void rounds_reserve(ucc_rounds_t *rounds, size_t count, uint64_t number,
                                               uint64_t signature)
{
    rounds->start = rounds->consumed = rounds->segment->position;
    rounds->signature = signature;
    rounds->number = (number & STAMP_NUMBER_MASK) << STAMP_NUMBER_SHIFT;
    rounds->mismatch = false;
    rounds->seen = 0;
    rounds->stalls = 0;
    rounds->segment->position += count;
}

/* A writer names its readers before it posts in the rounds that it has reserved. */
static inline void rounds_expect_reader(const ucc_rounds_t *rounds, uint32_t rank)
{
    rounds->segment->parts[rank].reads_until = rounds->segment->position;
}

/* The same for all the readers that the flow has. */
static inline void rounds_expect_readers(const ucc_rounds_t *rounds)
{
    if (rounds->flow & FLOW_TO_ROOT) {
        rounds_expect_reader(rounds, rounds->root);
    } else {
        rounds->segment->all_read_until = rounds->segment->position;
    }
}

static inline bool rounds_have_turn(const ucc_task_t *task)
{
    return task->team->turns.next == &task->turn;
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
    if (ucs_unlikely(!rounds_have_turn(task))) {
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
static UCS_F_ALWAYS_INLINE bool rounds_spin(const ucc_rounds_t *rounds, const ucc_coll_t *coll,
                                            unsigned tries)
{
    if (rounds->mismatch) {
        return false;
    }
    if (rounds->segment->oversubscribed && tries >= ROUNDS_SPINS_TO_YIELD) {
        return coll->is_awaited && tries < ROUNDS_YIELDS && !rounds->segment->threaded &&
               sched_yield() == 0;
    }
    rounds_pause();
    return tries < (coll->is_awaited ? ROUNDS_SPINS : ROUNDS_SPINS_TO_RETURN);
}

static inline bool rounds_block_on(ucc_rounds_t *rounds, uint32_t rank,
                                   const _Atomic uint64_t *word, uint64_t wanted)
{
    rounds->awaited = rank;
    rounds->watched = word;
    rounds->wanted = wanted;
    return false;
}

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
static inline void rounds_post_slot(const ucc_rounds_t *rounds, uint64_t round, const char *slot,
                                    size_t length)
{
    const ucc_segment_t *segment = rounds->segment;
    ucc_header_t *header = rounds_own_header(rounds, round);

    header->signature = rounds->signature;
    header->slot = (size_t)(slot - segment->base);
    header->next_slot = (size_t)(segment->slots.next - segment->base);
    header->length = length;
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
