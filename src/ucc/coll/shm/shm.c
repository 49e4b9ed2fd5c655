/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The algorithms in a shared segment, and when each is the default. The order of a reduction never
 * depends on timing, so its result is the same on every rank and in every run.
 */
#include <ucc/coll/shm/rounds.h>

enum {
    /* Slicing costs a second wait, and has to save each rank reading this much. */
    SLICED_SAVING = 4 * UCS_KIB,
    SLICED_SAVING_ON_SHARED_CORES = 128 * UCS_KIB,
    /* A slice costs its reader a header, and in a bcast a wait at each level too. */
    LEAST_REDUCED_SLICE = 2 * UCS_CACHE_LINE,
    LEAST_COPIED_SLICE = 2 * UCS_KIB
};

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

/* ---- Straight from the writers ---- */

static ucc_fit_t fit_direct(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) ? UCC_FIT_BEST : UCC_FIT_NONE;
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
    return rounds_slot_length(coll->group, flows[coll->kind], blocks_of(coll)->block) <=
               coll->group->segment->usual_slot &&
           coll->kind != UCC_COLL_REDUCE_SCATTERV;
}

static void plan_direct(ucc_task_t *task, const ucc_coll_t *coll)
{
    if (!is_one_round(coll)) {
        ucc_shm_plan_pipeline(task, coll, flows[coll->kind], blocks_of(coll)->block);
    } else if (coll->kind == UCC_COLL_ALLGATHERV) {
        ucc_shm_plan_vector(task, coll);
    } else {
        ucc_shm_plan_single(task, coll, flows[coll->kind], blocks_of(coll)->block);
    }
}

const ucc_alg_t ucc_shm = {"shm", fit_direct, plan_direct};

/* ---- Through leaders ---- */

static inline bool has_blocks(const ucc_coll_t *coll)
{
    return coll->kind == UCC_COLL_ALLGATHER || coll->kind == UCC_COLL_GATHER ||
           coll->kind == UCC_COLL_REDUCE_SCATTER;
}

static inline bool tree_can_run(const ucc_coll_t *coll)
{
    return has_blocks(coll)
               ? coll->size <= coll->group->segment->usual_slot
               : coll->kind == UCC_COLL_REDUCE || coll->kind == UCC_COLL_BCAST ||
                     coll->kind == UCC_COLL_ALLREDUCE || coll->kind == UCC_COLL_BARRIER ||
                     coll->kind == UCC_COLL_FANIN || coll->kind == UCC_COLL_FANOUT;
}

/* Leaders save lines only by packing blocks that are shorter than one. */
static inline bool tree_is_faster(const ucc_coll_t *coll)
{
    return !coll->group->segment->levels->is_flat &&
           (!has_blocks(coll) || blocks_of(coll)->block < UCS_CACHE_LINE);
}

static ucc_fit_t fit_tree(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) && tree_can_run(coll) ? ucc_fit_best_if(tree_is_faster(coll))
                                                             : UCC_FIT_NONE;
}

static void plan_tree(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_shm_plan_tree(task, coll, flows[coll->kind], SIZE_MAX);
}

const ucc_alg_t ucc_shm_tree = {"shm_tree", fit_tree, plan_tree};

/* ---- In slices ---- */

static inline size_t least_slice(const ucc_coll_t *coll)
{
    return coll->kind == UCC_COLL_BCAST ? LEAST_COPIED_SLICE : LEAST_REDUCED_SLICE;
}

static inline bool slicing_is_faster(const ucc_coll_t *coll)
{
    const ucc_segment_t *segment = coll->group->segment;

    if (!segment->levels->is_flat) {
        return coll->size >= 2 * least_slice(coll);
    }
    return coll->kind != UCC_COLL_BCAST &&
           coll->size * (coll->group->size - 2) >
               (segment->shares_cores ? SLICED_SAVING_ON_SHARED_CORES : SLICED_SAVING);
}

static ucc_fit_t fit_sliced(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) ? ucc_fit_best_if(slicing_is_faster(coll)) : UCC_FIT_NONE;
}

static void plan_sliced(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_shm_plan_tree(task, coll, flows[coll->kind], least_slice(coll));
}

const ucc_alg_t ucc_shm_sliced = {"shm_sliced", fit_sliced, plan_sliced};

/* ---- The segment or messages ---- */

static inline bool can_be_timed(const ucc_coll_t *coll)
{
    return (coll->kind == UCC_COLL_ALLTOALL || coll->kind == UCC_COLL_ALLGATHER ||
            coll->kind == UCC_COLL_ALLGATHERV || coll->kind == UCC_COLL_SCATTER) &&
           coll->dst.block > UCC_TIMED_ABOVE;
}

static ucc_fit_t fit_timed(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_shm_can_run(task, coll) && can_be_timed(coll) ? UCC_FIT_BEST : UCC_FIT_NONE;
}

static void plan_timed(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_shm_plan_timed(task, coll, coll->dst.block);
}

const ucc_alg_t ucc_shm_timed = {"shm_timed", fit_timed, plan_timed};

/*
 * Other ranks may choose through the registry for the same collective. So this has to decline
 * whatever that gives to another algorithm, as ucc_ordinary_read() does for the one-sided ones.
 */
ucc_status_t ucc_shm_try(ucc_team_t *team, const ucc_coll_t *coll, ucc_task_t **task_p)
{
    if (coll->kind == UCC_COLL_ALLTOALLV || coll->kind == UCC_COLL_GATHERV ||
        coll->kind == UCC_COLL_SCATTERV) {
        return ucc_shm_try_vector(team, coll, task_p);
    }
    if (!is_one_round(coll) || can_be_timed(coll) || (tree_is_faster(coll) && tree_can_run(coll)) ||
        ((coll->kind == UCC_COLL_ALLREDUCE || coll->kind == UCC_COLL_REDUCE) &&
         slicing_is_faster(coll))) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    return coll->kind == UCC_COLL_ALLGATHERV
               ? ucc_shm_try_vector(team, coll, task_p)
               : ucc_shm_try_single(team, coll, flows[coll->kind], blocks_of(coll)->block, task_p);
}
