/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The algorithms in a shared segment. Reductions take the ranks in order, so their results are the
 * same on every rank and in every run.
 */
#include <ucc/coll/shm/rounds.h>

/* Slicing costs a second wait, and saves each rank reading this much. */
#define SLICED_SAVING                (16 * UCS_KIB)
#define SLICED_SAVING_OVERSUBSCRIBED (128 * UCS_KIB)
static const uint8_t flows[UCC_COLL_KINDS] = {
    [UCC_COLL_ALLTOALL] = FLOW_PERSONAL,
    [UCC_COLL_BCAST] = FLOW_FROM_ROOT,
    [UCC_COLL_FANIN] = FLOW_TO_ROOT,
    [UCC_COLL_FANOUT] = FLOW_FROM_ROOT,
    [UCC_COLL_GATHER] = FLOW_TO_ROOT,
    [UCC_COLL_REDUCE] = FLOW_TO_ROOT,
    [UCC_COLL_REDUCE_SCATTER] = FLOW_PERSONAL,
    [UCC_COLL_REDUCE_SCATTERV] = FLOW_PERSONAL,
    [UCC_COLL_SCATTER] = FLOW_FROM_ROOT | FLOW_PERSONAL,
};

static ucc_fit_t fit_direct(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll)
               ? ucc_fit_best_if(coll->kind != UCC_COLL_ALLTOALL ||
                                 coll->dst.block < coll->group->segment->alltoall_limit)
               : UCC_FIT_NONE;
}

/* Of the two buffers, the one that every rank has. */
static inline const ucc_buffer_t *blocks_of(const ucc_coll_t *coll)
{
    bool by_dst = coll->kind == UCC_COLL_ALLGATHER || coll->kind == UCC_COLL_ALLGATHERV ||
                  coll->kind == UCC_COLL_SCATTER;

    return by_dst ? &coll->dst : &coll->src;
}

static inline bool is_one_round(const ucc_coll_t *coll)
{
    const ucc_buffer_t *blocks = blocks_of(coll);
    size_t length = rounds_stride_for(blocks->block) * rounds_cells(coll->group, flows[coll->kind]);

    return length <= coll->group->segment->usual_slot && blocks->spans == NULL;
}

static void plan_direct(ucc_task_t *task, const ucc_coll_t *coll)
{
    if (is_one_round(coll)) {
        ucc_shm_plan_single(task, coll, flows[coll->kind], blocks_of(coll)->block);
    } else {
        ucc_shm_plan_pipeline(task, coll, flows[coll->kind], blocks_of(coll)->block);
    }
}

const ucc_alg_t ucc_shm = {"shm", fit_direct, plan_direct};

static inline bool slicing_is_faster(const ucc_coll_t *coll)
{
    /* Two ranks read no less by slicing, but can stream results that overflow the cache. */
    if (coll->group->size == 2) {
        return coll->kind == UCC_COLL_ALLREDUCE &&
               coll->size >= coll->group->segment->cache_size / 2;
    }
    return coll->size * (coll->group->size - 2) >
           (coll->group->segment->oversubscribed ? SLICED_SAVING_OVERSUBSCRIBED : SLICED_SAVING);
}

static ucc_fit_t fit_sliced(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) ? ucc_fit_best_if(slicing_is_faster(coll)) : UCC_FIT_NONE;
}

static void plan_sliced(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_coll_t sliced = *coll;

    sliced.src =
        ucc_buffer_split(coll->src.base, coll->size, coll->reducer->element, coll->group->size);
    sliced.dst = sliced.src;
    sliced.dst.base = coll->dst.base;
    ucc_shm_plan_pipeline(task, &sliced, flows[coll->kind] | FLOW_PERSONAL | FLOW_SLICED,
                          sliced.src.block);
}

const ucc_alg_t ucc_shm_sliced = {"shm_sliced", fit_sliced, plan_sliced};

ucc_status_t ucc_shm_try(ucc_team_t *team, const ucc_coll_t *coll, ucc_task_t **task_p)
{
    if (coll->kind == UCC_COLL_ALLTOALLV || coll->kind == UCC_COLL_GATHERV ||
        coll->kind == UCC_COLL_SCATTERV) {
        return ucc_shm_try_vector(team, coll, task_p);
    }
    if (!is_one_round(coll) ||
        ((coll->kind == UCC_COLL_ALLREDUCE || coll->kind == UCC_COLL_REDUCE) &&
         slicing_is_faster(coll))) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    return ucc_shm_try_single(team, coll, flows[coll->kind], blocks_of(coll)->block, task_p);
}
