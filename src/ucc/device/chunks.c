/* SPDX-License-Identifier: BSD-3-Clause */

/* Large reductions, in chunks whose copies from and to the device overlap the reducing. */
#include <ucc/device/staging.h>

#include <ucc/coll/onesided/handles.h>

enum {
    CHUNK_MIN_PER_RANK = 64 * UCS_KIB /* a ring cuts each chunk again, by the number of ranks */
};

typedef struct {
    ucc_staging_t super;
    ucc_coll_t coll; /* with the caller's buffers */
    bool averages;
    size_t piece; /* of each block, in a chunk */
    uint8_t all_on_host;
    char *slots; /* two chunks of source, and two of result; NULL on a rank with host memory */
    ucc_step_t branch;    /* follows the vote, and goes on with one of these two */
    ucc_step_t *own_plan; /* the algorithm's, for the whole */
    ucc_step_t *join;     /* after that */
} chunks_t;

/* A chunk of a reduce_scatter has a piece of every block. Other reductions have one block. */
static uint32_t chunk_blocks(const ucc_coll_t *coll)
{
    return coll->kind == UCC_COLL_ALLREDUCE || coll->kind == UCC_COLL_REDUCE ? 1
                                                                             : coll->group->size;
}

static size_t piece_length(const chunks_t *chunks, size_t length, size_t start)
{
    return ucs_min(length - ucs_min(start, length), chunks->piece);
}

static size_t slots_size(const chunks_t *chunks)
{
    return 2 * (chunk_blocks(&chunks->coll) + (size_t)1) * chunks->piece;
}

/* Buffers that are named by handles may be another process's. */
size_t ucc_chunks_choose_piece(const ucc_task_t *task, const ucc_coll_t *coll)
{
    size_t chunk = ucs_max(task->context->settings->device_chunk,
                           (size_t)coll->group->size * CHUNK_MIN_PER_RANK);

    if (coll->reducer == NULL || coll->size / 2 < chunk || coll->group->size == 1 ||
        ucc_dt_generic(coll->reducer->datatype) != NULL || ucc_args_have_handles(task->args)) {
        return 0;
    }
    /* Every predefined element divides a kibibyte. */
    return ucs_align_up(chunk / chunk_blocks(coll), UCS_KIB);
}

/* Starts fetching the chunk at `start` of each block, and describes its reduction. */
static ucc_copy_step_t *chunk_fetch(ucc_task_t *task, const chunks_t *chunks, char *slots,
                                    size_t start, ucc_coll_t *chunk)
{
    const ucc_coll_t *coll = &chunks->coll;
    uint32_t blocks = chunk_blocks(coll);
    char *slot = slots + start / chunks->piece % 2 * (slots_size(chunks) / 2);
    ucc_span_t *spans = ucc_task_alloc(task, blocks * sizeof(*spans));
    ucc_copy_step_t *step = spans != NULL ? ucc_plan_device_copy(task, blocks) : NULL;
    size_t result = piece_length(chunks, coll->dst.length, start);

    *chunk = *coll;
    chunk->size = 0;
    for (uint32_t i = 0; step != NULL && i < blocks; i++) {
        size_t length = piece_length(chunks, ucc_block_length(&coll->src, i), start);
        spans[i] = (ucc_span_t){chunk->size, length};
        step->list[i] = ucc_copy_of(slot + chunk->size,
                                    UCS_PTR_BYTE_OFFSET(ucc_block(&coll->src, i), start), length);
        chunk->size += length;
    }
    chunk->src = (ucc_buffer_t){slot, chunk->size, piece_length(chunks, coll->src.block, start),
                                coll->src.spans != NULL ? spans : NULL};
    chunk->dst = ucc_buffer_whole(result != 0 ? slot + blocks * chunks->piece : NULL, result);
    return step;
}

static void chunks_plan(ucc_task_t *task, const chunks_t *chunks)
{
    const ucc_coll_t *coll = &chunks->coll;
    char *slots = chunks->slots != NULL ? chunks->slots : ucc_task_alloc(task, slots_size(chunks));
    ucc_copy_step_t *stores[2] = {NULL, NULL};
    ucc_coll_t next;

    ucc_copy_step_t *fetch = slots != NULL ? chunk_fetch(task, chunks, slots, 0, &next) : NULL;
    for (size_t start = 0; start < coll->src.block && fetch != NULL; start += chunks->piece) {
        ucc_coll_t chunk = next;
        ucc_copy_step_t **store = &stores[start / chunks->piece % 2];

        ucc_plan_await_copy(task, fetch);
        if (start + chunks->piece < coll->src.block) {
            fetch = chunk_fetch(task, chunks, slots, start + chunks->piece, &next);
        }
        ucc_plan_await_copy(task, *store);
        ucc_plan_coll(task, &chunk);
        if (chunks->averages) {
            ucc_plan_average(task, &chunk);
        }
        if ((*store = ucc_plan_device_copy(task, 1)) != NULL) {
            (*store)->list[0] = ucc_copy_of(UCS_PTR_BYTE_OFFSET(coll->dst.base, start),
                                            chunk.dst.base, chunk.dst.length);
        }
    }
}

static ucc_status_t run_branch(ucc_task_t *task, ucc_step_t *step)
{
    const chunks_t *chunks = ucs_container_of(step, chunks_t, branch);

    step->next = chunks->all_on_host ? chunks->own_plan : chunks->join;
    if (!chunks->all_on_host) {
        chunks_plan(task, chunks);
    }
    return task->error;
}

static void chunks_end(ucc_task_t *task, ucc_staging_t *staging, const ucc_coll_t *coll)
{
    chunks_t *chunks = ucs_derived_of(staging, chunks_t);

    chunks->join = ucc_plan_await_copy(task, NULL);
    chunks->own_plan = chunks->branch.next;
}

ucc_staging_t *ucc_chunks_begin(ucc_task_t *task, const ucc_coll_t *coll, size_t piece,
                                const void *device_buffer)
{
    const ucc_coll_args_t *args = task->args;
    chunks_t *chunks = ucc_task_alloc(task, sizeof(*chunks));
    if (chunks == NULL) {
        return NULL;
    }

    *chunks = (chunks_t){.super = {.end = chunks_end, .replaces_plan = device_buffer != NULL},
                         .coll = *coll,
                         .averages = task->averages,
                         .piece = piece,
                         .all_on_host = device_buffer == NULL,
                         .branch.run = run_branch};
    chunks->slots =
        device_buffer != NULL ? ucc_pinned_get(task, slots_size(chunks), device_buffer) : NULL;
    /* The chunks are planned while the task runs, when it is too late to queue for the segment. */
    task->uses_segment = task->ordered;
    task->args = NULL;
    ucc_plan_vote(task, coll->group, &chunks->all_on_host);
    task->args = args;

    *task->tail = &chunks->branch;
    task->tail = &chunks->branch.next;
    return &chunks->super;
}
