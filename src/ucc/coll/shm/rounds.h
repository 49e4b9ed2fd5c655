/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared by the steps that work in a segment: planning, addressing and waiting. */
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
    ROUNDS_YIELDS = 16           /* the most in one call that makes no progress */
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

/*
 * A task whose one step is a copy of this one, which has begun. NULL if there is no memory. The
 * task may outlive the caller's stack. So it gets a copy of the reducer, and the caller passes all
 * else that the step points to there through ucc_rounds_keep().
 */
ucc_task_t *ucc_rounds_adopt(ucc_team_t *team, const ucc_rounds_t *rounds, size_t size,
                             ucc_status_t (*run)(ucc_task_t *, ucc_step_t *));

/* A copy that the task owns. NULL if `data` is, or if the task has failed for lack of memory. */
const void *ucc_rounds_keep(ucc_task_t *task, const void *data, size_t size);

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

/* A result that would not stay in the cache is streamed. Ranks need not agree on this. */
static inline bool rounds_result_streams(const ucc_coll_t *coll, uint8_t flow)
{
    size_t cache = flow & FLOW_TO_ROOT ? ucs_profile()->cache_size
                                       : ucc_levels_cache_share(coll->group->segment->levels);

    return ucs_min(coll->dst.length, coll->dst.block * coll->group->size) >= cache;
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

/* Where inline data of this length lies: from the start of a line, as near the stamp as fits. */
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

#endif
