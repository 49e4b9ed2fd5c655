/* SPDX-License-Identifier: BSD-3-Clause */

/* Reduce-scatter, with equal blocks or with counts. */
#include <ucc/coll/reduce_scatter/reduce_scatter.h>

/* Blocks go round the ring in pieces, so that scratch memory stays small and in the cache. */
#define RING_PIECE           (512 * UCS_KIB)
#define REDUCE_SCATTER_SMALL (32 * UCS_KIB)

/* ---- Ring: a block goes once round, ending at its owner, and each rank adds its data ---- */

void ucc_plan_ring_reduce_scatter(ucc_task_t *task, const ucc_coll_t *coll,
                                  const ucc_buffer_t *blocks, void *result)
{
    const ucc_group_t *group = coll->group;
    uint32_t previous = ucc_group_before(group, group->rank, 1);
    size_t element = coll->reducer->element;
    size_t piece = ucs_min(blocks->block, ucs_div_round_up(RING_PIECE, element) * element);
    char *scratch = ucc_task_alloc(task, 2 * piece);

    for (size_t offset = 0; offset < blocks->block; offset += piece) {
        ucc_buffer_t out = ucc_block_piece(blocks, previous, offset, piece);

        for (uint32_t step = 2; step <= group->size; step++) {
            ucc_buffer_t own =
                ucc_block_piece(blocks, ucc_group_before(group, group->rank, step), offset, piece);
            char *in = scratch + step % 2 * piece;

            ucc_plan_recv(task, group, previous, in, own.length);
            ucc_plan_send(task, group, ucc_group_after(group, group->rank, 1), out.base,
                          out.length);
            ucc_plan_wait(task);
            out = ucc_buffer_whole(step < group->size ? in : UCS_PTR_BYTE_OFFSET(result, offset),
                                   own.length);
            ucc_plan_reduce(task, coll->reducer, out.base, in, own.base, own.length);
        }
    }
}

static void plan_ring(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_plan_ring_reduce_scatter(task, coll, &coll->src, coll->dst.base);
}

const ucc_alg_t ucc_reduce_scatter_ring = {"ring", NULL, plan_ring};

/* ---- An allreduce, of which each rank keeps its block: fewer steps, and more data ---- */

static void plan_allreduce(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_coll_t whole = *coll;

    whole.kind = UCC_COLL_ALLREDUCE;
    whole.src = ucc_buffer_whole(coll->src.base, coll->size);
    whole.dst = ucc_buffer_scratch(task, coll->size);
    ucc_plan_coll(task, &whole);
    ucc_plan_copy(task, coll->dst.base,
                  whole.dst.base + ucc_block_offset(&coll->src, coll->group->rank),
                  coll->dst.length);
}

static ucc_fit_t fit_allreduce(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->group->size > 2 && coll->size <= REDUCE_SCATTER_SMALL);
}

const ucc_alg_t ucc_reduce_scatter_allreduce = {"allreduce", fit_allreduce, plan_allreduce};
