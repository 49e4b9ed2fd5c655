/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Allreduce. Every rank gets the same bits: either one rank alone computes an element, or all that
 * do take the same operands in the same order.
 */
#include <ucc/coll/allgather/allgather.h>
#include <ucc/coll/allreduce/allreduce.h>
#include <ucc/coll/base/topology.h>
#include <ucc/coll/reduce_scatter/reduce_scatter.h>

#define ALLREDUCE_SMALL      (64 * UCS_KIB)
#define ALLREDUCE_RING_BLOCK (256 * UCS_KIB)

/*
 * The first `core` ranks do the work, and each of the others gives its data to one of them. Returns
 * where this rank's data then is, or NULL if it has planned all that it has to do.
 */
static const ucc_buffer_t *plan_fold(ucc_task_t *task, const ucc_coll_t *coll, uint32_t core,
                                     char *scratch)
{
    const ucc_group_t *group = coll->group;

    if (group->rank >= core) {
        ucc_plan_send(task, group, group->rank - core, coll->src.base, coll->size);
        ucc_plan_wait(task);
        ucc_plan_recv(task, group, group->rank - core, coll->dst.base, coll->size);
        ucc_plan_wait(task);
        return NULL;
    }
    if (group->rank + core >= group->size) {
        return &coll->src;
    }
    ucc_plan_recv(task, group, group->rank + core, scratch, coll->size);
    ucc_plan_wait(task);
    ucc_plan_reduce(task, coll->reducer, coll->dst.base, coll->src.base, scratch, coll->size);
    return &coll->dst;
}

static void plan_unfold(ucc_task_t *task, const ucc_coll_t *coll, uint32_t core)
{
    const ucc_group_t *group = coll->group;

    if (group->rank + core < group->size) {
        ucc_plan_send(task, group, group->rank + core, coll->dst.base, coll->size);
        ucc_plan_wait(task);
    }
}

/* ---- K-nomial: recursive doubling, with any radix ---- */

/* Reduces among the `count` ranks that differ from this one only in the digit of `weight`. */
static void plan_digit(ucc_task_t *task, const ucc_coll_t *coll, uint32_t weight, uint32_t count,
                       char *own, char *scratch)
{
    const ucc_group_t *group = coll->group;
    uint32_t digit = group->rank / weight % count;
    uint32_t first = group->rank - digit * weight;
    char *operands[UCC_MAX_RADIX];

    operands[digit] = own;
    for (uint32_t i = 1; i < count; i++) {
        uint32_t other = (digit + i) % count;
        operands[other] = scratch + (i - 1) * coll->size;
        ucc_plan_recv(task, group, first + other * weight, operands[other], coll->size);
        ucc_plan_send(task, group, first + other * weight, own, coll->size);
    }
    ucc_plan_wait(task);

    /* `own` may be the destination, so that takes no partial result before `own` is used. */
    char *partial = operands[0];
    for (uint32_t i = 1; i < count; i++) {
        char *result = i >= digit ? coll->dst.base : partial;
        ucc_plan_reduce(task, coll->reducer, result, partial, operands[i], coll->size);
        partial = result;
    }
}

static void plan_knomial(ucc_task_t *task, const ucc_coll_t *coll)
{
    uint32_t ranks = coll->group->size;
    uint32_t radix = (uint32_t)ucs_min(ucc_radix(task, coll->size), ranks);
    uint32_t top = 1;

    while (top * radix <= ranks) {
        top *= radix;
    }

    /* The highest digit takes fewer values. */
    uint32_t core = ranks / top * top;
    char *scratch = ucc_task_alloc(task, coll->group->rank < core ? (radix - 1) * coll->size : 0);
    const ucc_buffer_t *own = plan_fold(task, coll, core, scratch);
    if (own == NULL) {
        return;
    }

    for (uint32_t weight = 1; weight < core; weight *= radix) {
        plan_digit(task, coll, weight, (uint32_t)ucs_min(radix, core / weight), own->base, scratch);
        own = &coll->dst;
    }
    plan_unfold(task, coll, core);
}

const ucc_alg_t ucc_allreduce_knomial = {"knomial", NULL, plan_knomial};

/* ---- Reduce-scatter by recursive halving, and allgather by recursive doubling ---- */

static void plan_sra(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    unsigned levels = 31 - __builtin_clz(group->size);
    uint32_t core = 1U << levels;
    size_t element = coll->reducer->element;
    char *dst = coll->dst.base;
    ucc_span_t kept[UCC_TAG_RANK_BITS + 1] = {{0, coll->size}};
    ucc_span_t given[UCC_TAG_RANK_BITS];

    bool folds = group->rank + core < group->size;
    char *scratch = ucc_task_alloc(task, folds ? coll->size : coll->size / 2 + element);
    const ucc_buffer_t *own = plan_fold(task, coll, core, scratch);
    if (own == NULL) {
        return;
    }

    for (unsigned level = 0; level < levels; level++) {
        uint32_t partner = group->rank ^ 1U << level;
        ucc_span_t whole = kept[level];
        ucc_span_t low = {whole.offset, whole.length / element / 2 * element};
        ucc_span_t high = {low.offset + low.length, whole.length - low.length};
        ucc_span_t keep = kept[level + 1] = partner > group->rank ? low : high;

        given[level] = partner > group->rank ? high : low;
        ucc_plan_recv(task, group, partner, scratch, keep.length);
        ucc_plan_send(task, group, partner, own->base + given[level].offset, given[level].length);
        ucc_plan_wait(task);
        ucc_plan_reduce(task, coll->reducer, dst + keep.offset, own->base + keep.offset, scratch,
                        keep.length);
        own = &coll->dst;
    }
    for (unsigned level = levels; level-- > 0;) {
        uint32_t partner = group->rank ^ 1U << level;
        ucc_plan_recv(task, group, partner, dst + given[level].offset, given[level].length);
        ucc_plan_send(task, group, partner, dst + kept[level + 1].offset, kept[level + 1].length);
        ucc_plan_wait(task);
    }
    plan_unfold(task, coll, core);
}

static ucc_fit_t fit_sra(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->size > ALLREDUCE_SMALL);
}

const ucc_alg_t ucc_allreduce_sra = {"sra_knomial", fit_sra, plan_sra};

/* ---- Reduce-scatter and allgather, round a ring ---- */

static void plan_ring(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    ucc_buffer_t src =
        ucc_buffer_split(coll->src.base, coll->size, coll->reducer->element, group->size);
    ucc_buffer_t dst = src;

    dst.base = coll->dst.base;
    ucc_plan_ring_reduce_scatter(task, coll, &src, ucc_block(&dst, group->rank));
    ucc_plan_ring_allgather(task, group, &dst);
}

static ucc_fit_t fit_ring(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->size / coll->group->size >= ALLREDUCE_RING_BLOCK);
}

const ucc_alg_t ucc_allreduce_ring = {"ring", fit_ring, plan_ring};

/* ---- Two levels ---- */

static void plan_two_level(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_team_t *team = task->team;
    ucc_coll_t part = ucc_coll_on(coll, &team->node, 0);

    part.kind = coll->kind == UCC_COLL_BARRIER ? UCC_COLL_FANIN : UCC_COLL_REDUCE;
    ucc_plan_coll(task, &part);
    if (team->node.rank == 0) {
        part = ucc_coll_on(coll, &team->leaders, 0);
        part.src = part.dst;
        ucc_plan_coll(task, &part);
    }
    ucc_plan_bcast(task, &team->node, 0, coll->dst.base, coll->size);
}

const ucc_alg_t ucc_allreduce_two_level = {"two_level", ucc_fit_two_level, plan_two_level};
