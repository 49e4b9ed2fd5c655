/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A collective of equal blocks that fit in a single round. It does what pipeline.c does in a third
 * of the instructions, and sends the shortest data inline in the header.
 */
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/copy.h>

typedef struct {
    ucc_rounds_t rounds;
    const char *src;
    char *dst;
    size_t block;
    size_t in_header; /* the inline length, or STAMP_IN_RING */
    bool posted;
} single_t;

static inline const char *single_src(const single_t *single, uint32_t reader)
{
    return UCS_PTR_BYTE_OFFSET(single->src,
                               single->rounds.flow & FLOW_PERSONAL ? reader * single->block : 0);
}

static inline char *single_dst(const single_t *single, uint32_t writer)
{
    return UCS_PTR_BYTE_OFFSET(single->dst,
                               single->rounds.flow & FLOW_FROM_ROOT ? 0 : writer * single->block);
}

static inline bool single_post(single_t *single)
{
    ucc_rounds_t *rounds = &single->rounds;
    uint32_t rank = rounds->group->rank;

    if (rounds->writes) {
        if (!rounds_have_room(rounds, rounds->start)) {
            return false;
        }

        ucc_header_t *header = rounds_header(rounds->segment, rank, rounds->start);
        bool in_ring = single->in_header == STAMP_IN_RING;
        char *slot = in_ring ? rounds_open_slot(rounds, rounds->start) : header->data;
        char *cell = slot;
        if (rounds->flow & FLOW_PERSONAL) {
            for (uint32_t i = 1; i < rounds->group->size; i++, cell += rounds->stride) {
                rounds_fill(rounds, cell,
                            single_src(single, ucc_group_after(rounds->group, rank, i)),
                            single->block);
            }
        } else {
            rounds_fill(rounds, cell, single->src, single->block);
        }
        if (in_ring) {
            rounds_post_slot(rounds, header, rounds->start, slot);
        } else {
            rounds_stamp(rounds, header, rounds->start + STAMP_POSTED, single->in_header);
        }
    }
    if (rounds_keep_own(rounds) && single_dst(single, rank) != single_src(single, rank)) {
        ucs_copy(single_dst(single, rank), single_src(single, rank), single->block);
    }
    return true;
}

/* What the writer has for this rank, or NULL if that is not there yet. */
static UCS_F_ALWAYS_INLINE const char *single_find(single_t *single, uint32_t writer)
{
    ucc_rounds_t *rounds = &single->rounds;
    ucc_header_t *header = rounds_header(rounds->segment, writer, rounds->start);

    if (single->in_header == STAMP_IN_RING) {
        return rounds_find_cell(rounds, writer, single->block);
    }
    return rounds_is_stamped(rounds, writer, header, rounds->start + STAMP_POSTED,
                             single->in_header)
               ? header->data + rounds_cell(rounds, writer, rounds->group->rank)
               : NULL;
}

static inline bool single_take(single_t *single, ucc_status_t *status_p)
{
    ucc_rounds_t *rounds = &single->rounds;
    const char **sources = rounds->segment->sources;

    for (uint32_t count = rounds_writer_count(rounds); rounds->seen < count; rounds->seen++) {
        uint32_t writer = rounds_writer(rounds, rounds->seen);
        if ((sources[writer] = single_find(single, writer)) == NULL) {
            return false;
        }
        if (rounds->reducer == NULL) {
            ucs_copy(single_dst(single, writer), sources[writer], single->block);
        }
    }
    if (rounds->reducer != NULL) {
        sources[rounds->group->rank] = single_src(single, rounds->group->rank);
        *status_p = ucc_reduce_many(rounds->reducer, single->dst, sources, rounds->group->size,
                                    single->block);
    }
    return true;
}

/* Returns true once the step is complete. */
static inline bool single_advance(single_t *single, ucc_status_t *status_p)
{
    single->posted = single->posted || single_post(single);
    if (!single->posted || (single->rounds.reads && !single_take(single, status_p))) {
        return false;
    }
    rounds_end(&single->rounds,
               single->in_header == STAMP_IN_RING
                   ? single->rounds.stride * rounds_cells(single->rounds.group, single->rounds.flow)
                   : 0);
    return true;
}

__attribute__((flatten)) static ucc_status_t single_run(ucc_task_t *task, ucc_step_t *super)
{
    single_t *single = ucs_container_of(super, single_t, rounds.super);
    ucc_status_t status = UCC_OK;

    single->posted &= !rounds_are_fresh(task, &single->rounds);
    if (!rounds_begin(task, &single->rounds, 1)) {
        return UCC_INPROGRESS;
    }
    for (unsigned tries = 0; status == UCC_OK && !single_advance(single, &status); tries++) {
        status = ucc_rounds_wait(task, &single->rounds, tries);
    }
    return status;
}

static inline void single_init(single_t *single, const ucc_coll_t *coll, uint8_t flow, size_t block)
{
    size_t stride = rounds_stride_for(block);
    size_t length = stride * rounds_cells(coll->group, flow);

    rounds_init(&single->rounds, coll, flow);
    single->rounds.stride = stride;
    single->rounds.slot = rounds_slot_for(length);
    single->src = coll->src.base;
    single->dst = coll->dst.base;
    single->block = block;
    single->in_header = length <= UCC_SEGMENT_INLINE ? length : STAMP_IN_RING;
    single->posted = false;
}

void ucc_shm_plan_single(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t block)
{
    single_t *single = ucc_plan_step(task, sizeof(*single), single_run);

    if (ucs_likely(single != NULL)) {
        task->uses_segment = true;
        single_init(single, coll, flow, block);
    }
}

static inline ucc_status_t single_try(ucc_team_t *team, const ucc_coll_t *coll, uint8_t flow,
                                      size_t block, ucc_task_t **task_p)
{
    ucc_status_t status = UCC_OK;
    single_t single;

    single_init(&single, coll, flow, block);
    rounds_reserve(&single.rounds, 1, team->posts, coll->signature);
    for (unsigned tries = 0; !single_advance(&single, &status); tries++) {
        if (!rounds_spin(&single.rounds, tries)) {
            *task_p = ucc_rounds_adopt(team, &single.rounds, sizeof(single), single_run);
            return UCC_INPROGRESS;
        }
    }
    return status;
}

/* Each flow gets an inlined copy, specialised for it. */
__attribute__((flatten)) ucc_status_t ucc_shm_try_single(ucc_team_t *team, const ucc_coll_t *coll,
                                                         uint8_t flow, size_t block,
                                                         ucc_task_t **task_p)
{
    switch (flow) {
    case 0:
        return single_try(team, coll, 0, block, task_p);
    case FLOW_FROM_ROOT:
        return single_try(team, coll, FLOW_FROM_ROOT, block, task_p);
    case FLOW_TO_ROOT:
        return single_try(team, coll, FLOW_TO_ROOT, block, task_p);
    case FLOW_PERSONAL:
        return single_try(team, coll, FLOW_PERSONAL, block, task_p);
    default:
        return single_try(team, coll, FLOW_FROM_ROOT | FLOW_PERSONAL, block, task_p);
    }
}
