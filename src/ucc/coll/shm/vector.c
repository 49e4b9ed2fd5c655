/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Alltoallv, gatherv and scatterv, where only its two ends know the length of a block.
 *
 * All ranks go through one round of a fixed size. A writer's cell for a reader holds the block's
 * length, and the block too if that fits. Longer blocks follow as messages. A writer that has only
 * one reader puts the shortest blocks in the header.
 */
#include <ucc/coll/algs.h>
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/copy.h>

enum {
    VECTOR_SLOT = 16 * UCS_KIB,
    VECTOR_LEAST_CELL = 512 /* many ranks get a larger slot, as far as the ring allows */
};

typedef struct {
    uint64_t length;
    char data[];
} cell_t;

typedef struct {
    ucc_rounds_t rounds;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    bool has_one_cell;
    bool posted;
} vector_t;

static size_t capacity_of(const vector_t *vector)
{
    return vector->rounds.stride - sizeof(cell_t);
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
        return true;
    }

    char *slot = rounds_open_slot(rounds, rounds->start);
    for (uint32_t i = 0; i < rounds_cells(group, rounds->flow); i++) {
        cell_t *cell = (cell_t *)(slot + i * rounds->stride);
        block = block_of(&vector->src, ucc_group_after(group, group->rank, i + 1));
        cell->length = block.length;
        if (block.length <= capacity_of(vector)) {
            rounds_fill(rounds, cell->data, block.base, block.length);
        }
    }
    rounds_post_slot(rounds, header, rounds->start, slot);
    return true;
}

static bool vector_take(vector_t *vector, uint32_t writer)
{
    ucc_rounds_t *rounds = &vector->rounds;
    const ucc_header_t *header = rounds_header(rounds->segment, writer, rounds->start);
    ucc_buffer_t block = block_of(&vector->dst, writer);
    size_t in_header = length_in_header(vector, block.length);

    if (!rounds_is_stamped(rounds, writer, header, rounds->start + STAMP_POSTED, in_header)) {
        return false;
    }
    if (in_header != STAMP_IN_RING) {
        ucs_copy(block.base, header->data, block.length);
        return true;
    }

    const cell_t *cell = (const cell_t *)(rounds_slot(rounds->segment, writer, header) +
                                          rounds_cell(rounds, writer, rounds->group->rank));
    if (cell->length != block.length) {
        return rounds_clash(rounds, writer);
    }
    if (block.length <= capacity_of(vector)) {
        ucs_copy(block.base, cell->data, block.length);
    }
    return true;
}

static bool vector_advance(vector_t *vector)
{
    ucc_rounds_t *rounds = &vector->rounds;

    if (!vector->posted) {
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
    return true;
}

static ucc_status_t vector_run(ucc_task_t *task, ucc_step_t *super)
{
    vector_t *vector = ucs_container_of(super, vector_t, rounds.super);

    vector->posted &= task->resumed;
    if (!rounds_begin(task, &vector->rounds, 1)) {
        return UCC_INPROGRESS;
    }
    for (unsigned tries = 0; !vector_advance(vector); tries++) {
        ucc_status_t status = ucc_rounds_wait(task, &vector->rounds, tries);
        if (status != UCC_OK) {
            return status;
        }
    }
    rounds_end(&vector->rounds);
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

static void plan_vector(ucc_task_t *task, const ucc_coll_t *coll)
{
    bool gathers = coll->kind == UCC_COLL_GATHERV;
    bool scatters = coll->kind == UCC_COLL_SCATTERV;
    uint8_t flow = gathers ? FLOW_TO_ROOT : FLOW_PERSONAL | (scatters ? FLOW_FROM_ROOT : 0);
    size_t cells = rounds_cells(coll->group, flow);
    size_t wanted = rounds_slot_for(ucs_max(VECTOR_SLOT, cells * VECTOR_LEAST_CELL));
    vector_t *vector = ucc_plan_step(task, sizeof(*vector), vector_run);
    if (vector == NULL) {
        return;
    }

    rounds_init(&vector->rounds, task, coll, flow);
    vector->rounds.slot = ucs_min(wanted, coll->group->segment->ring_size / 2);
    vector->rounds.stride = vector->rounds.slot / cells & ~(size_t)(UCS_CACHE_LINE - 1);
    vector->src = coll->src;
    vector->dst = coll->dst;
    vector->has_one_cell = cells == 1;
    vector->posted = false;

    if (ucs_max(coll->src.block, coll->dst.block) > capacity_of(vector)) {
        const ucc_alg_t *alg = gathers    ? &ucc_gather_linear
                               : scatters ? &ucc_scatter_linear
                                          : &ucc_alltoall_pairwise;
        ucc_coll_t rest = *coll;
        keep_long_blocks(task, &rest.src, coll->group->size, capacity_of(vector));
        keep_long_blocks(task, &rest.dst, coll->group->size, capacity_of(vector));
        alg->plan(task, &rest);
    }
}

static ucc_fit_t fit_vector(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) ? UCC_FIT_BEST : UCC_FIT_NONE;
}

const ucc_alg_t ucc_shm_vector = {"shm", fit_vector, plan_vector};
