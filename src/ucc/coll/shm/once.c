/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A collective of equal blocks that fit in one round. It does what the pipeline does, in a third of
 * the instructions, and puts the smallest data in the header.
 */
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/copy.h>

typedef struct {
    ucc_rounds_t rounds;
    const char *src;
    char *dst;
    size_t block;
    size_t in_header; /* the length there, or STAMP_IN_RING */
    bool posted;
} once_t;

static inline const char *once_src(const once_t *once, uint32_t reader)
{
    return UCS_PTR_BYTE_OFFSET(once->src,
                               once->rounds.flow & FLOW_PERSONAL ? reader * once->block : 0);
}

static inline char *once_dst(const once_t *once, uint32_t writer)
{
    return UCS_PTR_BYTE_OFFSET(once->dst,
                               once->rounds.flow & FLOW_FROM_ROOT ? 0 : writer * once->block);
}

static inline bool once_post(once_t *once)
{
    ucc_rounds_t *rounds = &once->rounds;
    uint32_t rank = rounds->group->rank;

    if (rounds->writes) {
        if (!rounds_have_room(rounds, rounds->start)) {
            return false;
        }

        ucc_header_t *header = rounds_header(rounds->segment, rank, rounds->start);
        bool in_ring = once->in_header == STAMP_IN_RING;
        char *slot = in_ring ? rounds_open_slot(rounds, rounds->start) : header->data;
        char *cell = slot;
        if (rounds->flow & FLOW_PERSONAL) {
            for (uint32_t i = 1; i < rounds->group->size; i++, cell += rounds->stride) {
                rounds_fill(rounds, cell, once_src(once, ucc_group_after(rounds->group, rank, i)),
                            once->block);
            }
        } else {
            rounds_fill(rounds, cell, once->src, once->block);
        }
        if (in_ring) {
            rounds_post_slot(rounds, header, rounds->start, slot);
        } else {
            rounds_stamp(rounds, header, rounds->start + STAMP_POSTED, once->in_header);
        }
    }
    if (rounds_keep_own(rounds) && once_dst(once, rank) != once_src(once, rank)) {
        ucs_copy(once_dst(once, rank), once_src(once, rank), once->block);
    }
    return true;
}

/* What the writer has for this rank, or NULL if that is not there yet. */
static UCS_F_ALWAYS_INLINE const char *once_find(once_t *once, uint32_t writer)
{
    ucc_rounds_t *rounds = &once->rounds;
    ucc_header_t *header = rounds_header(rounds->segment, writer, rounds->start);

    if (once->in_header == STAMP_IN_RING) {
        return rounds_find_cell(rounds, writer, once->block);
    }
    return rounds_is_stamped(rounds, writer, header, rounds->start + STAMP_POSTED, once->in_header)
               ? header->data + rounds_cell(rounds, writer, rounds->group->rank)
               : NULL;
}

static inline bool once_take(once_t *once, ucc_status_t *status_p)
{
    ucc_rounds_t *rounds = &once->rounds;
    const char **sources = rounds->segment->sources;

    for (uint32_t count = rounds_writer_count(rounds); rounds->seen < count; rounds->seen++) {
        uint32_t writer = rounds_writer(rounds, rounds->seen);
        if ((sources[writer] = once_find(once, writer)) == NULL) {
            return false;
        }
        if (rounds->reducer == NULL) {
            ucs_copy(once_dst(once, writer), sources[writer], once->block);
        }
    }
    if (rounds->reducer != NULL) {
        sources[rounds->group->rank] = once_src(once, rounds->group->rank);
        *status_p =
            ucc_reduce_many(rounds->reducer, once->dst, sources, rounds->group->size, once->block);
    }
    return true;
}

/* Tells whether the step is over. */
static inline bool once_advance(once_t *once, ucc_status_t *status_p)
{
    once->posted = once->posted || once_post(once);
    if (!once->posted || (once->rounds.reads && !once_take(once, status_p))) {
        return false;
    }
    rounds_end(&once->rounds);
    return true;
}

__attribute__((flatten)) static ucc_status_t once_run(ucc_task_t *task, ucc_step_t *super)
{
    once_t *once = ucs_container_of(super, once_t, rounds.super);
    ucc_status_t status = UCC_OK;

    once->posted &= !rounds_are_fresh(task, &once->rounds);
    if (!rounds_begin(task, &once->rounds, 1)) {
        return UCC_INPROGRESS;
    }
    for (unsigned tries = 0; status == UCC_OK && !once_advance(once, &status); tries++) {
        status = ucc_rounds_wait(task, &once->rounds, tries);
    }
    return status;
}

static inline void once_init(once_t *once, const ucc_coll_t *coll, uint8_t flow, size_t block)
{
    size_t stride = rounds_stride_for(block);
    size_t length = stride * rounds_cells(coll->group, flow);

    rounds_init(&once->rounds, coll, flow);
    once->rounds.stride = stride;
    once->rounds.slot = rounds_slot_for(length);
    once->src = coll->src.base;
    once->dst = coll->dst.base;
    once->block = block;
    once->in_header = length <= UCC_SEGMENT_INLINE ? length : STAMP_IN_RING;
    once->posted = false;
}

void ucc_shm_plan_once(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t block)
{
    once_t *once = ucc_plan_step(task, sizeof(*once), once_run);

    if (ucs_likely(once != NULL)) {
        task->uses_segment = true;
        once_init(once, coll, flow, block);
    }
}

static inline ucc_status_t once_try(ucc_team_t *team, const ucc_coll_t *coll, uint8_t flow,
                                    size_t block, ucc_task_t **task_p)
{
    ucc_status_t status = UCC_OK;
    once_t once;

    once_init(&once, coll, flow, block);
    rounds_take(&once.rounds, 1, team->posts, coll->signature);
    for (unsigned tries = 0; !once_advance(&once, &status); tries++) {
        if (!rounds_spin(&once.rounds, tries)) {
            *task_p = ucc_rounds_adopt(team, &once.rounds, sizeof(once), once_run);
            return UCC_INPROGRESS;
        }
    }
    return status;
}

/* Each flow gets a copy, from which the tests of it are gone. */
__attribute__((flatten)) ucc_status_t ucc_shm_try_once(ucc_team_t *team, const ucc_coll_t *coll,
                                                       uint8_t flow, size_t block,
                                                       ucc_task_t **task_p)
{
    switch (flow) {
    case 0:
        return once_try(team, coll, 0, block, task_p);
    case FLOW_FROM_ROOT:
        return once_try(team, coll, FLOW_FROM_ROOT, block, task_p);
    case FLOW_TO_ROOT:
        return once_try(team, coll, FLOW_TO_ROOT, block, task_p);
    case FLOW_PERSONAL:
        return once_try(team, coll, FLOW_PERSONAL, block, task_p);
    default:
        return once_try(team, coll, FLOW_FROM_ROOT | FLOW_PERSONAL, block, task_p);
    }
}
