/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A collective of equal blocks that fit in a single round. It does what pipeline.c does in a third
 * of the instructions, and sends the shortest data inline in the header.
 */
#include <ucc/coll/shm/transfer.h>

#include <ucs/sys/copy.h>

typedef struct {
    ucc_rounds_t rounds;
    const char *src;
    char *dst;
    size_t block;
    size_t length; /* of all cells */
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

static inline bool single_is_inline(const single_t *single)
{
    return single->length <= UCC_SEGMENT_INLINE;
}

static UCS_F_ALWAYS_INLINE void single_fill(single_t *single, char *cell, bool is_inline)
{
    ucc_rounds_t *rounds = &single->rounds;
    const ucc_group_t *group = rounds->group;

    for (uint32_t i = 1; i <= rounds_cells(group, rounds->flow); i++, cell += rounds->stride) {
        const char *data = single_src(single, ucc_group_after(group, group->rank, i));
        if (is_inline) {
            rounds_copy_inline(cell, data, single->block);
        } else {
            rounds_fill(rounds, cell, data, single->block);
        }
    }
}

static inline bool single_post(single_t *single)
{
    ucc_rounds_t *rounds = &single->rounds;

    rounds_expect_readers(rounds);
    if (single_is_inline(single)) {
        ucc_header_t *header = rounds_own_header(rounds, rounds->start);
        if (!rounds_have_header(rounds, rounds->start)) {
            return false;
        }
        single_fill(single, rounds_inline(header, single->length), true);
        rounds_post_inline(rounds, header, single->length);
        return true;
    }

    char *slot = rounds_open_slot(rounds, rounds->start, single->length, true);
    if (slot != NULL) {
        single_fill(single, slot, false);
        rounds_post_slot(rounds, rounds->start, slot);
    }
    return slot != NULL;
}

/* What the writer has for this rank, or NULL if that is not there yet. */
static UCS_F_ALWAYS_INLINE const char *single_find(single_t *single, uint32_t writer)
{
    ucc_rounds_t *rounds = &single->rounds;
    size_t cell = rounds_cell(rounds, writer, rounds->stride);

    if (single_is_inline(single)) {
        const char *data = rounds_find_inline(rounds, writer, single->length);
        return data != NULL ? data + cell : NULL;
    }

    const ucc_header_t *header =
        rounds_find_slot(rounds, writer, rounds->start, cell, single->block);
    return header != NULL ? rounds_slot(rounds->segment, header) + cell : NULL;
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
    ucc_rounds_t *rounds = &single->rounds;
    uint32_t rank = rounds->group->rank;

    if (!single->posted) {
        if (rounds->writes && !single_post(single)) {
            return false;
        }
        if (rounds_keep_own(rounds) && single_dst(single, rank) != single_src(single, rank)) {
            ucs_copy(single_dst(single, rank), single_src(single, rank), single->block);
        }
        single->posted = true;
    }
    if (rounds->reads && !single_take(single, status_p)) {
        return false;
    }
    rounds_end(rounds, single->length);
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
    rounds_init(&single->rounds, coll, flow);
    single->rounds.stride = rounds_stride_for(block);
    single->src = coll->src.base;
    single->dst = coll->dst.base;
    single->block = block;
    single->length = rounds_slot_length(coll->group, flow, block);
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
        if (!rounds_spin(&single.rounds, coll, tries)) {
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
