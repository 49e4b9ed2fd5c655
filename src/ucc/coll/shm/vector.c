/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Alltoallv, gatherv and scatterv, where only a block's sender and receiver know its length.
 *
 * All ranks go through one round of a fixed size. A writer's cell for a reader holds the block's
 * length, and the block too if that fits. Longer blocks follow as messages. A writer that has only
 * one reader puts the length in the header, and the shortest blocks too.
 *
 * In an alltoallv every rank also learns how long the others' blocks are. If all ranks have long
 * ones, of much the same length, those go through the pipeline instead. Its rounds each take a
 * piece of every block, so they would be wasted on sparse data.
 */
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/gather/gather.h>
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/copy.h>

enum {
    VECTOR_SLOT = 16 * UCS_KIB,
    VECTOR_LEAST_CELL = 512 /* many ranks get a larger slot, as far as the ring allows */
};

typedef struct {
    ucc_rounds_t rounds;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    bool has_one_cell;
    bool posted;
    /* Over the writers that have been read so far. */
    size_t longest;
    size_t least_mean;
} vector_t;

/* The step that follows, where this rank has long blocks. */
typedef struct {
    ucc_step_t super;
    const vector_t *vector;
    ucc_coll_t coll; /* with the short blocks left out */
} remainder_t;

/* How much of a cell the length takes, in front of the data. */
static size_t prefix_of(const vector_t *vector)
{
    return vector->has_one_cell ? 0 : sizeof(uint64_t);
}

static size_t capacity_of(const vector_t *vector)
{
    return vector->rounds.stride - sizeof(uint64_t);
}

/* One side of a rooted collective is a single block. */
static ucc_buffer_t block_of(const ucc_buffer_t *buffer, uint32_t rank)
{
    return buffer->spans != NULL ? ucc_block_whole(buffer, rank) : *buffer;
}

static size_t length_in_header(const vector_t *vector, size_t length)
{
    return vector->has_one_cell && length <= UCC_SEGMENT_INLINE ? length : STAMP_IN_RING;
}

static void vector_note_load(vector_t *vector, size_t longest, size_t mean)
{
    vector->longest = ucs_max(vector->longest, longest);
    vector->least_mean = ucs_min(vector->least_mean, mean);
}

static bool vector_post(vector_t *vector)
{
    ucc_rounds_t *rounds = &vector->rounds;
    const ucc_group_t *group = rounds->group;
    ucc_header_t *header = rounds_header(rounds->segment, group->rank, rounds->start);
    ucc_buffer_t block = block_of(&vector->src, ucc_group_after(group, group->rank, 1));

    if (!rounds_have_room(rounds, rounds->start)) {
        return false;
    }
    if (length_in_header(vector, block.length) != STAMP_IN_RING) {
        ucs_copy(header->data, block.base, block.length);
        rounds_stamp(rounds, header, rounds->start + STAMP_POSTED, block.length);
        vector_note_load(vector, 0, 0);
        return true;
    }

    char *slot = rounds_open_slot(rounds, rounds->start);
    size_t long_bytes = 0;
    uint32_t cells = rounds_cells(group, rounds->flow);
    for (uint32_t i = 0; i < cells; i++) {
        char *cell = slot + i * rounds->stride;
        block = block_of(&vector->src, ucc_group_after(group, group->rank, i + 1));
        if (!vector->has_one_cell) {
            *(uint64_t *)cell = block.length;
        }
        if (block.length <= capacity_of(vector)) {
            rounds_fill(rounds, cell + prefix_of(vector), block.base, block.length);
        } else {
            long_bytes += block.length;
        }
    }

    size_t mean = long_bytes != 0 && cells != 0 ? long_bytes / cells : 0;
    vector_note_load(vector, vector->src.block, mean);
    header->longest = vector->src.block;
    header->mean = mean;
    header->length = block.length;
    rounds_post_slot(rounds, header, rounds->start, slot);
    return true;
}

static bool vector_take(vector_t *vector, uint32_t writer)
{
    ucc_rounds_t *rounds = &vector->rounds;
    const ucc_header_t *header = rounds_header(rounds->segment, writer, rounds->start);
    ucc_buffer_t block = block_of(&vector->dst, writer);
    size_t in_header = length_in_header(vector, block.length);

    if (in_header != STAMP_IN_RING) {
        if (!rounds_is_stamped(rounds, writer, header, rounds->start + STAMP_POSTED, in_header)) {
            return false;
        }
        ucs_copy(block.base, header->data, block.length);
        vector_note_load(vector, 0, 0);
        return true;
    }

    bool fits = block.length <= capacity_of(vector);
    const char *cell =
        rounds_find_cell(rounds, writer, prefix_of(vector) + (fits ? block.length : 0));
    if (cell == NULL) {
        return false;
    }
    if ((vector->has_one_cell ? header->length : *(const uint64_t *)cell) != block.length) {
        return rounds_note_mismatch(rounds, writer);
    }
    if (fits) {
        ucs_copy(block.base, cell + prefix_of(vector), block.length);
    }
    vector_note_load(vector, header->longest, header->mean);
    return true;
}

static bool vector_advance(vector_t *vector)
{
    ucc_rounds_t *rounds = &vector->rounds;

    if (!vector->posted) {
        vector->longest = 0;
        vector->least_mean = SIZE_MAX;
        if (rounds->writes && !vector_post(vector)) {
            return false;
        }
        vector->posted = true;

        ucc_buffer_t from = block_of(&vector->src, rounds->group->rank);
        ucc_buffer_t to = block_of(&vector->dst, rounds->group->rank);
        if (rounds_keep_own(rounds) && from.base != to.base && from.length <= capacity_of(vector)) {
            ucs_copy(to.base, from.base, from.length);
        }
    }
    for (; rounds->reads && rounds->seen < rounds_writer_count(rounds); rounds->seen++) {
        if (!vector_take(vector, rounds_writer(rounds, rounds->seen))) {
            return false;
        }
    }

    size_t longest = ucs_max(vector->src.block, vector->dst.block);
    rounds_end(rounds,
               length_in_header(vector, longest) == STAMP_IN_RING && longest <= capacity_of(vector)
                   ? prefix_of(vector) + longest
                   : 0);
    return true;
}

static ucc_status_t vector_run(ucc_task_t *task, ucc_step_t *super)
{
    vector_t *vector = ucs_container_of(super, vector_t, rounds.super);

    vector->posted &= !rounds_are_fresh(task, &vector->rounds);
    if (!rounds_begin(task, &vector->rounds, 1)) {
        return UCC_INPROGRESS;
    }
    for (unsigned tries = 0; !vector_advance(vector); tries++) {
        ucc_status_t status = ucc_rounds_wait(task, &vector->rounds, tries);
        if (status != UCC_OK) {
            return status;
        }
    }
    return UCC_OK;
}

/* Empties the blocks that the round has moved. */
static void keep_long_blocks(ucc_task_t *task, ucc_buffer_t *buffer, uint32_t ranks,
                             size_t capacity)
{
    if (buffer->spans == NULL) {
        *buffer = ucc_buffer_whole(buffer->base, buffer->length > capacity ? buffer->length : 0);
        return;
    }

    ucc_span_t *spans = ucc_task_alloc(task, ranks * sizeof(*spans));
    if (spans != NULL) {
        for (uint32_t rank = 0; rank < ranks; rank++) {
            spans[rank] = buffer->spans[rank];
            spans[rank].length = spans[rank].length > capacity ? spans[rank].length : 0;
        }
        buffer->spans = spans;
    }
}

static uint8_t flow_of(ucc_coll_kind_t kind)
{
    return kind == UCC_COLL_GATHERV
               ? FLOW_TO_ROOT
               : FLOW_PERSONAL | (kind == UCC_COLL_SCATTERV ? FLOW_FROM_ROOT : 0);
}

/* Tells whether the round moves all of this rank's blocks. */
static bool vector_init(vector_t *vector, const ucc_coll_t *coll, uint8_t flow)
{
    uint32_t cells = rounds_cells(coll->group, flow);
    size_t wanted = rounds_slot_for(ucs_max(VECTOR_SLOT, cells * VECTOR_LEAST_CELL));

    rounds_init(&vector->rounds, coll, flow);
    vector->rounds.slot = ucs_min(wanted, coll->group->segment->ring_size / 2);
    vector->rounds.stride = (uint32_t)vector->rounds.slot / cells & ~(size_t)(UCS_CACHE_LINE - 1);
    vector->src = coll->src;
    vector->dst = coll->dst;
    vector->has_one_cell = cells == 1;
    vector->posted = false;
    return ucs_max(coll->src.block, coll->dst.block) <= capacity_of(vector);
}

/* A rank with no long blocks has no such step, but then no rank chooses the pipeline. */
static ucc_status_t remainder_run(ucc_task_t *task, ucc_step_t *super)
{
    const remainder_t *step = ucs_derived_of(super, remainder_t);
    const vector_t *vector = step->vector;

    if (step->coll.kind == UCC_COLL_GATHERV) {
        ucc_gather_linear.plan(task, &step->coll);
    } else if (step->coll.kind == UCC_COLL_SCATTERV) {
        ucc_scatter_linear.plan(task, &step->coll);
    } else if (vector->least_mean > vector->longest / 2 &&
               vector->longest < vector->rounds.segment->alltoall_limit) {
        ucc_shm_plan_pipeline(task, &step->coll, FLOW_PERSONAL, vector->longest);
    } else {
        ucc_alltoall_pairwise.plan(task, &step->coll);
    }
    return UCC_OK;
}

static void plan_vector(ucc_task_t *task, const ucc_coll_t *coll)
{
    vector_t *vector = ucc_plan_step(task, sizeof(*vector), vector_run);

    task->uses_segment = true;
    if (vector == NULL || vector_init(vector, coll, flow_of(coll->kind))) {
        return;
    }

    remainder_t *step = ucc_plan_step(task, sizeof(*step), remainder_run);
    if (step != NULL) {
        step->vector = vector;
        step->coll = *coll;
        step->coll.checks_empty = false;
        keep_long_blocks(task, &step->coll.src, coll->group->size, capacity_of(vector));
        keep_long_blocks(task, &step->coll.dst, coll->group->size, capacity_of(vector));
    }
}

static ucc_status_t vector_try(ucc_team_t *team, const ucc_coll_t *coll, uint8_t flow,
                               ucc_task_t **task_p)
{
    vector_t vector;

    if (!vector_init(&vector, coll, flow)) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    rounds_reserve(&vector.rounds, 1, team->posts, coll->signature);
    for (unsigned tries = 0; !vector_advance(&vector); tries++) {
        if (!rounds_spin(&vector.rounds, tries)) {
            *task_p = ucc_rounds_adopt(team, &vector.rounds, sizeof(vector), vector_run);
            return UCC_INPROGRESS;
        }
    }
    return UCC_OK;
}

__attribute__((flatten)) ucc_status_t ucc_shm_try_vector(ucc_team_t *team, const ucc_coll_t *coll,
                                                         ucc_task_t **task_p)
{
    switch (coll->kind) {
    case UCC_COLL_GATHERV:
        return vector_try(team, coll, flow_of(UCC_COLL_GATHERV), task_p);
    case UCC_COLL_SCATTERV:
        return vector_try(team, coll, flow_of(UCC_COLL_SCATTERV), task_p);
    default:
        return vector_try(team, coll, flow_of(UCC_COLL_ALLTOALLV), task_p);
    }
}

static ucc_fit_t fit_vector(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) ? UCC_FIT_BEST : UCC_FIT_NONE;
}

const ucc_alg_t ucc_shm_vector = {"shm", fit_vector, plan_vector};
