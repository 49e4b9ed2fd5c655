/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A collective of any size, in rounds that each move a piece of every block.
 *
 *   post    a writer fills its slot: with one cell for all readers, or a cell for each
 *   take    a reader copies or reduces the cells that it needs, and advances `consumed`
 *
 * Posting runs ahead, so that copying in overlaps copying out.
 */
#include <ucc/coll/shm/transfer.h>

#include <ucs/sys/copy.h>

enum {
    /* Posting further ahead of reading would only push data out of the caches. */
    PIPELINE_LEAD = 2,
    PIPELINE_LEAST_ROUNDS = 4,            /* for the readers to overlap a lone writer */
    PIPELINE_STREAMED_SUMS = 16 * UCS_KIB /* reduced at a time, on their way to memory */
};

typedef struct {
    ucc_rounds_t rounds;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    size_t piece; /* of a block, in one round */
    bool streams;
    /* These count rounds. */
    size_t count;
    size_t posted;
    size_t taken;
} pipeline_t;

static uint32_t src_index(const pipeline_t *pipeline, uint32_t reader)
{
    return pipeline->rounds.flow & FLOW_PERSONAL ? reader : 0;
}

static uint32_t dst_index(const pipeline_t *pipeline, uint32_t writer)
{
    return pipeline->rounds.flow & FLOW_FROM_ROOT ? 0 : writer;
}

/* Only a rank's block for itself can be longer than the rounds. The last one takes the rest. */
static ucc_buffer_t piece_of(const pipeline_t *pipeline, const ucc_buffer_t *buffer, uint32_t index,
                             size_t round)
{
    return ucc_block_piece(buffer, index, round * pipeline->piece,
                           round + 1 < pipeline->count ? pipeline->piece : SIZE_MAX);
}

static ucc_buffer_t src_piece(const pipeline_t *pipeline, uint32_t reader, size_t round)
{
    return piece_of(pipeline, &pipeline->src, src_index(pipeline, reader), round);
}

static void deliver(const pipeline_t *pipeline, uint32_t writer, size_t round, const char *data)
{
    ucc_buffer_t piece = piece_of(pipeline, &pipeline->dst, dst_index(pipeline, writer), round);

    if (piece.base != data) {
        rounds_deliver(piece.base, data, piece.length, pipeline->streams);
    }
}

/* ---- The two stages. Each returns true if it has completed a round. ---- */

static bool pipeline_post(pipeline_t *pipeline)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_group_t *group = rounds->group;
    uint32_t cells = rounds_cells(group, rounds->flow);
    size_t round = pipeline->posted;

    if (rounds->writes) {
        char *slot = rounds_open_slot(rounds, rounds->start + round, cells * rounds->stride, true);
        if (slot == NULL) {
            return false;
        }

        for (uint32_t i = 0; i < cells; i++) {
            uint32_t reader = ucc_group_after(group, group->rank, i + 1);
            ucc_buffer_t piece = src_piece(pipeline, reader, round);
            rounds_fill(rounds, slot + i * rounds->stride, piece.base, piece.length);
        }
        rounds_post_slot(rounds, rounds->start + round, slot);
    }
    if (rounds_keep_own(rounds)) {
        deliver(pipeline, group->rank, round, src_piece(pipeline, group->rank, round).base);
    }
    pipeline->posted++;
    return true;
}

/* The writer's cell for this rank in the oldest round, or NULL. */
static const char *pipeline_find(pipeline_t *pipeline, uint32_t writer)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_header_t *header =
        rounds_find_slot(rounds, writer, rounds->start + pipeline->taken, 0, 0);

    if (header == NULL) {
        return NULL;
    }
    return rounds_slot(rounds->segment, header) + rounds_cell(rounds, writer, rounds->stride);
}

static ucc_status_t reduce_streaming(const ucc_rounds_t *rounds, char *result, size_t length)
{
    char sums[PIPELINE_STREAMED_SUMS] UCS_V_ALIGNED(UCS_CACHE_LINE);
    const char **sources = rounds->segment->sources;
    size_t most = sizeof(sums) - sizeof(sums) % rounds->reducer->element;

    for (size_t done = 0; done < length; done += most) {
        size_t part = ucs_min(most, length - done);
        ucc_status_t status =
            ucc_reduce_many(rounds->reducer, sums, sources, rounds->group->size, part);
        if (status != UCC_OK) {
            return status;
        }
        ucs_copy_streaming(result + done, sums, part);
        for (uint32_t rank = 0; rank < rounds->group->size; rank++) {
            sources[rank] += part;
        }
    }
    return UCC_OK;
}

static bool pipeline_read(ucc_task_t *task, pipeline_t *pipeline)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_group_t *group = rounds->group;
    const char **sources = rounds->segment->sources;
    size_t round = pipeline->taken;

    for (; rounds->seen < rounds_writer_count(rounds); rounds->seen++) {
        uint32_t writer = rounds_writer(rounds, rounds->seen);
        if ((sources[writer] = pipeline_find(pipeline, writer)) == NULL) {
            return false;
        }
        if (rounds->reducer == NULL) {
            deliver(pipeline, writer, round, sources[writer]);
        }
    }
    rounds->seen = 0;

    ucc_buffer_t own = src_piece(pipeline, group->rank, round);
    if (rounds->reducer != NULL && own.length != 0) {
        sources[group->rank] = own.base;
        char *result = pipeline->dst.base + round * pipeline->piece;
        ucc_task_fail(task, pipeline->streams ? reduce_streaming(rounds, result, own.length)
                                              : ucc_reduce_many(rounds->reducer, result, sources,
                                                                group->size, own.length));
    }
    return task->error == UCC_OK;
}

static bool pipeline_advance(ucc_task_t *task, ucc_rounds_t *rounds)
{
    pipeline_t *pipeline = ucs_container_of(rounds, pipeline_t, rounds);
    size_t lead = rounds->segment->shares_cores ? pipeline->count : PIPELINE_LEAD;
    bool moved = pipeline->posted < ucs_min(pipeline->count, pipeline->taken + lead) &&
                 pipeline_post(pipeline);

    if (pipeline->taken < pipeline->posted && (!rounds->reads || pipeline_read(task, pipeline))) {
        rounds_consume(rounds, rounds->start + ++pipeline->taken);
        moved = true;
    }
    return moved && !rounds->mismatch && task->error == UCC_OK;
}

static void pipeline_begin(ucc_rounds_t *rounds)
{
    pipeline_t *pipeline = ucs_container_of(rounds, pipeline_t, rounds);

    pipeline->posted = pipeline->taken = 0;
    if (rounds->writes) {
        rounds_expect_readers(rounds);
    }
}

static ucc_status_t pipeline_run(ucc_task_t *task, ucc_step_t *super)
{
    pipeline_t *pipeline = ucs_container_of(super, pipeline_t, rounds.super);
    ucc_rounds_t *rounds = &pipeline->rounds;

    return ucc_rounds_run(task, rounds, pipeline->count,
                          rounds_cells(rounds->group, rounds->flow) * rounds->stride,
                          pipeline_begin, pipeline_advance);
}

static void pipeline_cut(pipeline_t *pipeline, size_t block)
{
    ucc_rounds_t *rounds = &pipeline->rounds;
    const ucc_segment_t *segment = rounds->segment;
    size_t element = rounds->reducer != NULL ? rounds->reducer->element : 1;
    size_t cells = rounds_cells(rounds->group, rounds->flow);

    size_t usual = segment->usual_slot;
    if ((rounds->flow & (FLOW_FROM_ROOT | FLOW_TO_ROOT)) && !segment->shares_cores &&
        block * cells < PIPELINE_LEAST_ROUNDS * usual) {
        usual /= 2;
    }

    /* Many ranks, or large elements, need a larger slot than is usual. */
    size_t least = ucs_align_up(ucs_max(element, UCS_KIB), UCS_CACHE_LINE) * cells;
    size_t limit = ucs_max(usual, ucs_min(least, segment->ring_size / 2));

    rounds->stride = rounds_stride_for(block);
    pipeline->piece = block;
    if (rounds->stride * cells > limit) {
        rounds->stride = limit / cells & ~(size_t)(UCS_CACHE_LINE - 1);
        pipeline->piece = rounds->stride - rounds->stride % element;
    }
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
        pipeline->streams = rounds_result_streams(coll, flow);
        pipeline_cut(pipeline, block);
    }
}
