/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A collective of any size, in rounds that each move a piece of every block.
 *
 *   post    a writer fills its slot: with one cell for all readers, or a cell for each
 *   slice   (sliced only) a rank reduces the cells that are for it into the last cell of its own
 *           slot, and raises the stamp
 *   take    a reader copies or reduces the cells that it needs, and advances `consumed`
 *
 * Posting runs ahead as far as the ring allows.
 */
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/copy.h>
#include <ucs/sys/profile.h>

#define PIPELINE_WORK_PER_CALL (4 * UCS_MIB) /* of the ring, before progress has to return */

typedef struct {
    ucc_rounds_t rounds;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    size_t piece; /* of a block, in one round */
    bool streams;
    /* These count rounds. */
    size_t count;
    size_t posted;
    size_t sliced;
    size_t taken;
} pipeline_t;

static uint64_t position_of(const pipeline_t *pipeline, size_t round)
{
    return pipeline->rounds.start + round * pipeline->rounds.slot;
}

static char *cell_of(const ucc_rounds_t *rounds, uint32_t writer, uint32_t reader,
                     uint64_t position)
{
    const ucc_header_t *header = rounds_header(rounds->segment, writer, position);

    return rounds_slot(rounds->segment, writer, header) + rounds_cell(rounds, writer, reader);
}

static ucc_buffer_t src_piece(const pipeline_t *pipeline, uint32_t reader, size_t round)
{
    return ucc_block_piece(&pipeline->src, pipeline->rounds.flow & FLOW_PERSONAL ? reader : 0,
                           round * pipeline->piece, pipeline->piece);
}

static ucc_buffer_t dst_piece(const pipeline_t *pipeline, uint32_t writer, size_t round)
{
    return ucc_block_piece(&pipeline->dst, pipeline->rounds.flow & FLOW_FROM_ROOT ? 0 : writer,
                           round * pipeline->piece, pipeline->piece);
}

static bool is_stamped(ucc_rounds_t *rounds, uint32_t writer, uint64_t position, unsigned level)
{
    return rounds_is_stamped(rounds, writer, rounds_header(rounds->segment, writer, position),
                             position + level, STAMP_IN_RING);
}

static ucc_header_t *own_header(const ucc_rounds_t *rounds, uint64_t position)
{
    return rounds_header(rounds->segment, rounds->group->rank, position);
}

static void deliver(const pipeline_t *pipeline, uint32_t writer, size_t round, const char *data)
{
    ucc_buffer_t piece = dst_piece(pipeline, writer, round);

    if (piece.base == data) {
        return;
    }
    if (pipeline->streams) {
        ucs_copy_streaming(piece.base, data, piece.length);
    } else {
        ucs_copy(piece.base, data, piece.length);
    }
}

/* ---- The three stages. Each returns true if it has completed a round. ---- */

static bool pipeline_post(pipeline_t *pipeline)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    uint32_t rank = rounds->group->rank;
    size_t round = pipeline->posted;
    uint64_t position = position_of(pipeline, round);

    if (rounds->writes) {
        if (!rounds_have_room(rounds, position)) {
            return false;
        }

        char *slot = rounds_open_slot(rounds, position);
        for (uint32_t i = 1; i <= rounds_cells(rounds->group, rounds->flow & FLOW_PERSONAL); i++) {
            uint32_t reader = ucc_group_after(rounds->group, rank, i);
            ucc_buffer_t piece = src_piece(pipeline, reader, round);
            rounds_fill(rounds, slot + rounds_cell(rounds, rank, reader), piece.base, piece.length);
        }
        rounds_post_slot(rounds, own_header(rounds, position), position, slot);
    }
    if (rounds_keep_own(rounds)) {
        deliver(pipeline, rank, round, src_piece(pipeline, rank, round).base);
    }
    pipeline->posted++;
    return true;
}

/* Reduces what the others have posted for this rank, and its own share, once all is there. */
static bool pipeline_reduce(ucc_task_t *task, pipeline_t *pipeline, size_t round, char *result)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_group_t *group = rounds->group;
    const char **sources = rounds->segment->sources;
    uint64_t position = position_of(pipeline, round);
    ucc_buffer_t own = src_piece(pipeline, group->rank, round);

    for (uint32_t writer = 0; writer < group->size; writer++) {
        if (writer == group->rank) {
            sources[writer] = own.base;
        } else if (is_stamped(rounds, writer, position, STAMP_POSTED)) {
            sources[writer] = cell_of(rounds, writer, group->rank, position);
        } else {
            return false;
        }
    }
    if (own.length != 0) {
        ucc_task_fail(task,
                      ucc_reduce_many(rounds->reducer, result, sources, group->size, own.length));
    }
    return task->error == UCC_OK;
}

static bool pipeline_slice(ucc_task_t *task, pipeline_t *pipeline)
{
    const ucc_rounds_t *rounds = &pipeline->rounds;
    uint32_t rank = rounds->group->rank;
    uint64_t position = position_of(pipeline, pipeline->sliced);
    char *cell = cell_of(rounds, rank, rank, position);

    if (!pipeline_reduce(task, pipeline, pipeline->sliced, cell)) {
        return false;
    }

    rounds_stamp(rounds, own_header(rounds, position), position + STAMP_SLICED, STAMP_IN_RING);
    if (rounds->reads) {
        deliver(pipeline, rank, pipeline->sliced, cell);
    }
    pipeline->sliced++;
    return true;
}

static bool pipeline_collect(pipeline_t *pipeline, size_t round)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    uint64_t position = position_of(pipeline, round);
    bool sliced = rounds->flow & FLOW_SLICED;

    for (; rounds->seen < rounds_writer_count(rounds); rounds->seen++) {
        uint32_t writer = rounds_writer(rounds, rounds->seen);
        if (!is_stamped(rounds, writer, position, sliced ? STAMP_SLICED : STAMP_POSTED)) {
            return false;
        }
        deliver(pipeline, writer, round,
                cell_of(rounds, writer, sliced ? writer : rounds->group->rank, position));
    }
    rounds->seen = 0;
    return true;
}

static bool pipeline_take(ucc_task_t *task, pipeline_t *pipeline)
{
    const ucc_rounds_t *rounds = &pipeline->rounds;
    size_t round = pipeline->taken;
    char *result = UCS_PTR_BYTE_OFFSET(pipeline->dst.base, round * pipeline->piece);
    bool reduces = rounds->reducer != NULL && !(rounds->flow & FLOW_SLICED);

    if (rounds->reads && !(reduces ? pipeline_reduce(task, pipeline, round, result)
                                   : pipeline_collect(pipeline, round))) {
        return false;
    }
    rounds_consume(rounds, position_of(pipeline, ++pipeline->taken));
    return true;
}

static bool pipeline_advance(ucc_task_t *task, pipeline_t *pipeline)
{
    bool sliced = pipeline->rounds.flow & FLOW_SLICED;
    bool moved = pipeline->posted < pipeline->count && pipeline_post(pipeline);

    if (sliced && pipeline->sliced < pipeline->posted) {
        moved |= pipeline_slice(task, pipeline);
    }
    if (pipeline->taken < (sliced ? pipeline->sliced : pipeline->posted)) {
        moved |= pipeline_take(task, pipeline);
    }
    assert(pipeline->taken <= pipeline->posted && pipeline->posted <= pipeline->count);
    assert(!sliced ||
           (pipeline->taken <= pipeline->sliced && pipeline->sliced <= pipeline->posted));
    return moved && task->error == UCC_OK;
}

static ucc_status_t pipeline_run(ucc_task_t *task, ucc_step_t *super)
{
    pipeline_t *pipeline = ucs_container_of(super, pipeline_t, rounds.super);
    ucc_status_t status = UCC_OK;
    size_t work = 0;

    if (!task->resumed) {
        pipeline->posted = pipeline->sliced = pipeline->taken = 0;
    }
    if (!rounds_begin(task, &pipeline->rounds, pipeline->count)) {
        return UCC_INPROGRESS;
    }
    for (unsigned tries = 0; status == UCC_OK && pipeline->taken < pipeline->count;) {
        if (work > PIPELINE_WORK_PER_CALL) {
            status = UCC_INPROGRESS;
        } else if (pipeline_advance(task, pipeline)) {
            work += pipeline->rounds.slot;
            pipeline->rounds.stalls = tries = 0;
            ucc_context_note_activity(task->context);
        } else {
            status = ucc_rounds_wait(task, &pipeline->rounds, tries++);
        }
    }
    return status;
}

static void pipeline_cut(pipeline_t *pipeline, size_t block)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_segment_t *segment = rounds->segment;
    size_t element = rounds->reducer != NULL ? rounds->reducer->element : 1;
    size_t cells = rounds_cells(rounds->group, rounds->flow);

    /* Many ranks, or large elements, need a larger slot than is usual. */
    size_t least = ucs_align_up(ucs_max(element, UCS_KIB), UCS_CACHE_LINE) * cells;
    size_t limit = ucs_max(segment->usual_slot, ucs_min(least, segment->ring_size / 2));

    rounds->stride = rounds_stride_for(block);
    rounds->slot = rounds_slot_for(ucs_min(rounds->stride * cells, limit));
    pipeline->piece = block;
    if (rounds->stride * cells > rounds->slot) {
        rounds->stride = rounds->slot / cells & ~(size_t)(UCS_CACHE_LINE - 1);
        pipeline->piece = rounds->stride - rounds->stride % element;
    }
    assert(rounds->stride * cells <= rounds->slot);
    pipeline->count = block != 0 ? ucs_div_round_up(block, pipeline->piece) : 0;
}

void ucc_shm_plan_pipeline(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t block)
{
    pipeline_t *pipeline = ucc_plan_step(task, sizeof(*pipeline), pipeline_run);

    if (pipeline != NULL) {
        task->uses_segment = true;
        rounds_init(&pipeline->rounds, coll, flow);
        pipeline->src = coll->src;
        pipeline->dst = coll->dst;
        /* Stream results that together overflow the cache. Ranks need not agree on this. */
        pipeline->streams = coll->dst.length >= ucs_profile()->cache_size /
                                                    (flow & FLOW_TO_ROOT ? 1 : coll->group->size);
        pipeline_cut(pipeline, block);
    }
}
