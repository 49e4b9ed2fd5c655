/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Alltoallv, gatherv and scatterv, where only a block's sender and receiver know its length, and
 * short allgathervs.
 *
 * All ranks go through one round, for which each writer takes a slot that suits its own blocks. Its
 * cell for a reader holds the block's length, and the block too if that is short. Long blocks
 * follow as messages. A writer that has only one cell puts the length in the header, and the
 * shortest blocks too.
 *
 * In an alltoallv every rank also learns how long the others' blocks are. If all ranks have long
 * ones, of much the same length, those may go through the pipeline instead. Its rounds each take a
 * piece of every block, so they would be wasted on sparse data. The ranks of a pair know both of
 * their blocks, and need no round to agree on that.
 */
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/gather/gather.h>
#include <ucc/coll/shm/transfer.h>

#include <ucs/sys/copy.h>

enum {
    VECTOR_LEAST_CELL = 512 /* many ranks get a larger slot, as far as the ring allows */
};

typedef struct {
    ucc_rounds_t rounds;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    size_t capacity; /* the longest block that is short */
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

/* One side of a rooted collective is a single block. */
static ucc_buffer_t block_of(const ucc_buffer_t *buffer, uint32_t rank)
{
    return buffer->spans != NULL ? ucc_block_whole(buffer, rank) : *buffer;
}

static bool is_inline(const vector_t *vector, size_t length)
{
    return vector->has_one_cell && length <= UCC_SEGMENT_INLINE;
}

static size_t short_length(const vector_t *vector, size_t length)
{
    return length <= vector->capacity ? length : 0;
}

static size_t stride_for(const vector_t *vector, size_t length)
{
    return ucs_align_up(ucs_max(prefix_of(vector) + length, 1), sizeof(uint64_t));
}

static void vector_note_load(vector_t *vector, size_t longest, size_t mean)
{
    vector->longest = ucs_max(vector->longest, longest);
    vector->least_mean = ucs_min(vector->least_mean, mean);
}

static ucc_buffer_t cell_block(const vector_t *vector, uint32_t cell)
{
    const ucc_group_t *group = vector->rounds.group;

    return block_of(&vector->src, ucc_group_after(group, group->rank, cell + 1));
}

static bool vector_post_slot(vector_t *vector)
{
    ucc_rounds_t *rounds = &vector->rounds;
    uint32_t cells = rounds_cells(rounds->group, rounds->flow);
    size_t long_bytes = 0;
    size_t longest_short = 0;

    for (uint32_t i = 0; i < cells; i++) {
        size_t length = cell_block(vector, i).length;
        longest_short = ucs_max(longest_short, short_length(vector, length));
        long_bytes += length - short_length(vector, length);
    }

    size_t stride = stride_for(vector, longest_short);
    char *slot = rounds_open_slot(rounds, rounds->start, cells * stride, true);
    if (slot == NULL) {
        return false;
    }
    for (uint32_t i = 0; i < cells; i++) {
        ucc_buffer_t block = cell_block(vector, i);
        char *cell = slot + i * stride;
        if (!vector->has_one_cell) {
            *(uint64_t *)cell = block.length;
        }
        rounds_fill(rounds, cell + prefix_of(vector), block.base,
                    short_length(vector, block.length));
    }

    ucc_header_t *header = rounds_own_header(rounds, rounds->start);
    size_t mean = long_bytes != 0 && cells != 0 ? long_bytes / cells : 0;
    vector_note_load(vector, vector->src.block, mean);
    header->longest = vector->src.block;
    header->mean = mean;
    header->stride = (uint32_t)stride;
    header->length = cell_block(vector, 0).length;
    rounds_post_slot(rounds, rounds->start, slot);
    return true;
}

static bool vector_post(vector_t *vector)
{
    ucc_rounds_t *rounds = &vector->rounds;
    ucc_header_t *header = rounds_own_header(rounds, rounds->start);
    ucc_buffer_t block = cell_block(vector, 0);

    rounds_expect_readers(rounds);
    if (!is_inline(vector, block.length)) {
        return vector_post_slot(vector);
    }
    if (!rounds_have_header(rounds, rounds->start)) {
        return false;
    }
    rounds_copy_inline(rounds_inline(header, block.length), block.base, block.length);
    rounds_post_inline(rounds, header, block.length);
    vector_note_load(vector, 0, 0);
    return true;
}

static bool vector_take(vector_t *vector, uint32_t writer)
{
    ucc_rounds_t *rounds = &vector->rounds;
    ucc_buffer_t block = block_of(&vector->dst, writer);

    if (is_inline(vector, block.length)) {
        const char *data = rounds_find_inline(rounds, writer, block.length);
        if (data != NULL) {
            rounds_copy_inline(block.base, data, block.length);
            vector_note_load(vector, 0, 0);
        }
        return data != NULL;
    }

    /* For prefetching, guess that the writer's blocks are all alike. */
    size_t length = short_length(vector, block.length);
    size_t stride = stride_for(vector, length);
    const ucc_header_t *header = rounds_find_slot(rounds, writer, rounds->start,
                                                  rounds_cell(rounds, writer, stride), stride);
    if (header == NULL) {
        return false;
    }

    const char *cell =
        rounds_slot(rounds->segment, header) + rounds_cell(rounds, writer, header->stride);
    if ((vector->has_one_cell ? header->length : *(const uint64_t *)cell) != block.length) {
        return rounds_note_mismatch(rounds, writer);
    }
    ucs_copy(block.base, cell + prefix_of(vector), length);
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
        if (rounds_keep_own(rounds) && from.base != to.base && from.length <= vector->capacity) {
            ucs_copy(to.base, from.base, from.length);
        }
    }
    for (; rounds->reads && rounds->seen < rounds_writer_count(rounds); rounds->seen++) {
        if (!vector_take(vector, rounds_writer(rounds, rounds->seen))) {
            return false;
        }
    }

    size_t longest = short_length(vector, ucs_max(vector->src.block, vector->dst.block));
    rounds_end(rounds, vector->has_one_cell ? longest : ucs_max(longest, UCC_SEGMENT_INLINE + 1));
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
    return kind == UCC_COLL_ALLGATHERV ? 0
           : kind == UCC_COLL_GATHERV  ? FLOW_TO_ROOT
           : kind == UCC_COLL_SCATTERV ? FLOW_PERSONAL | FLOW_FROM_ROOT
                                       : FLOW_PERSONAL;
}

/* A pair has the pipeline for more than a usual slot. Others avoid messages as long as they can. */
static size_t capacity_for(const ucc_group_t *group, uint32_t cells)
{
    const ucc_segment_t *segment = group->segment;
    size_t slot =
        ucs_min(ucs_max(segment->ring_size / 4, cells * VECTOR_LEAST_CELL), segment->ring_size / 2);

    if (cells == 1) {
        return group->size == 2 ? segment->usual_slot : slot;
    }
    return ((uint32_t)slot / cells & ~(size_t)(UCS_CACHE_LINE - 1)) - sizeof(uint64_t);
}

/* Tells whether the round moves all of this rank's blocks. */
static bool vector_init(vector_t *vector, const ucc_coll_t *coll, uint8_t flow)
{
    uint32_t cells = rounds_cells(coll->group, flow);

    rounds_init(&vector->rounds, coll, flow);
    vector->capacity = capacity_for(coll->group, cells);
    vector->src = coll->src;
    vector->dst = coll->dst;
    vector->has_one_cell = cells == 1;
    vector->posted = false;
    return ucs_max(coll->src.block, coll->dst.block) <= vector->capacity;
}

static void plan_exchange(ucc_task_t *task, const ucc_coll_t *coll, size_t longest)
{
    if (longest > UCC_TIMED_ABOVE) {
        ucc_shm_plan_timed(task, coll, longest);
    } else {
        ucc_shm_plan_pipeline(task, coll, FLOW_PERSONAL, longest);
    }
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
    } else if (vector->least_mean > vector->longest / 2) {
        plan_exchange(task, &step->coll, vector->longest);
    } else {
        ucc_alltoall_pairwise.plan(task, &step->coll);
    }
    return UCC_OK;
}

/* Returns false, having done nothing, if the blocks between the two are short. */
static bool plan_long_pair(ucc_task_t *task, const ucc_coll_t *coll)
{
    uint8_t flow = flow_of(coll->kind);
    uint32_t rank = coll->group->rank;
    size_t sent_by[2];
    ucc_rounds_t roles;

    rounds_init(&roles, coll, flow);
    sent_by[rank] = roles.writes ? block_of(&coll->src, 1 - rank).length : 0;
    sent_by[1 - rank] = roles.reads ? block_of(&coll->dst, 1 - rank).length : 0;

    size_t longest = ucs_max(sent_by[0], sent_by[1]);
    if (longest <= capacity_for(coll->group, 1)) {
        return false;
    }
    /*
     * No round compares these lengths, and ranks that disagree on them may wait for each other in
     * different algorithms. A part of a collective has them in the signature of the whole.
     */
    if (coll->signature != 0) {
        task->signature = ucs_hash_mix(coll->signature + sent_by[0]) + sent_by[1];
    }
    if (coll->kind == UCC_COLL_ALLTOALLV) {
        plan_exchange(task, coll, longest);
    } else {
        ucc_shm_plan_pipeline(task, coll, flow, longest);
    }
    return true;
}

void ucc_shm_plan_vector(ucc_task_t *task, const ucc_coll_t *coll)
{
    if (coll->group->size == 2 && plan_long_pair(task, coll)) {
        return;
    }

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
        keep_long_blocks(task, &step->coll.src, coll->group->size, vector->capacity);
        keep_long_blocks(task, &step->coll.dst, coll->group->size, vector->capacity);
    }
}

static ucc_task_t *vector_adopt(ucc_team_t *team, const vector_t *vector)
{
    ucc_task_t *task = ucc_rounds_adopt(team, &vector->rounds, sizeof(*vector), vector_run);
    size_t size = vector->rounds.group->size * sizeof(ucc_span_t);

    if (task != NULL) {
        vector_t *copy = ucs_container_of(task->first, vector_t, rounds.super);
        copy->src.spans = ucc_rounds_keep(task, vector->src.spans, size);
        copy->dst.spans = ucc_rounds_keep(task, vector->dst.spans, size);
    }
    return task;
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
        if (!rounds_spin(&vector.rounds, coll, tries)) {
            *task_p = vector_adopt(team, &vector);
            return UCC_INPROGRESS;
        }
    }
    return UCC_OK;
}

__attribute__((flatten)) ucc_status_t ucc_shm_try_vector(ucc_team_t *team, const ucc_coll_t *coll,
                                                         ucc_task_t **task_p)
{
    switch (coll->kind) {
    case UCC_COLL_ALLGATHERV:
        return vector_try(team, coll, flow_of(UCC_COLL_ALLGATHERV), task_p);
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

const ucc_alg_t ucc_shm_vector = {"shm", fit_vector, ucc_shm_plan_vector};
