/* SPDX-License-Identifier: BSD-3-Clause */

/* Alltoall and alltoallv. */
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/base/topology.h>

#include <string.h>

enum {
    BRUCK_MIN_RANKS = 4,
    BRUCK_MAX_BLOCK = 1024
};

/* ---- Pairwise: in step i, a rank sends to the i-th rank after it ---- */

static void plan_own_block(ucc_task_t *task, const ucc_coll_t *coll)
{
    uint32_t rank = coll->group->rank;

    ucc_plan_copy(task, ucc_block(&coll->dst, rank), ucc_block(&coll->src, rank),
                  ucc_block_length(&coll->src, rank));
}

/*
 * A rank copies its own block while the network works. Within a node the transfers need the
 * processors too, so that copy would only keep the others waiting.
 */
static void plan_pairwise(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;

    for (uint32_t first = 1; first < group->size; first += UCC_PEER_WINDOW) {
        uint32_t end = (uint32_t)ucs_min(first + UCC_PEER_WINDOW, group->size);

        for (uint32_t distance = first; distance < end; distance++) {
            uint32_t source = ucc_group_before(group, group->rank, distance);
            ucc_buffer_t block = ucc_block_whole(&coll->dst, source);
            if (block.length != 0) {
                ucc_plan_recv(task, group, source, block.base, block.length);
            }
        }
        for (uint32_t distance = first; distance < end; distance++) {
            uint32_t target = ucc_group_after(group, group->rank, distance);
            ucc_buffer_t block = ucc_block_whole(&coll->src, target);
            if (block.length != 0) {
                ucc_plan_send(task, group, target, block.base, block.length);
            }
        }
        if (first == 1 && group->segment == NULL) {
            plan_own_block(task, coll);
        }
        ucc_plan_wait(task);
    }
    if (group->segment != NULL) {
        plan_own_block(task, coll);
    }
}

const ucc_alg_t ucc_alltoall_pairwise = {"pairwise", NULL, plan_pairwise};

/*
 * ---- Bruck: a block makes one hop for each bit of the distance that it has to go ----
 *
 * Between hops a rank keeps the block that goes a distance d where the one from the d-th rank
 * before it belongs, which is right in the end.
 */

typedef struct {
    ucc_step_t super;
    const ucc_group_t *group;
    ucc_buffer_t src;
    ucc_buffer_t dst;
    char *packed;
    uint32_t bit;
    bool packs;
} bruck_step_t;

static ucc_status_t run_bruck(ucc_task_t *task, ucc_step_t *super)
{
    const bruck_step_t *step = ucs_derived_of(super, bruck_step_t);
    const ucc_group_t *group = step->group;
    char *packed = step->packed;

    for (uint32_t distance = step->bit; distance < group->size;
         distance = (distance + 1) | step->bit) {
        char *kept = ucc_block(&step->dst, ucc_group_before(group, group->rank, distance));
        if (!step->packs) {
            memcpy(kept, packed, step->dst.block);
        } else if (distance & (step->bit - 1)) {
            memcpy(packed, kept, step->dst.block);
        } else {
            memcpy(packed, ucc_block(&step->src, ucc_group_after(group, group->rank, distance)),
                   step->dst.block);
        }
        packed += step->dst.block;
    }
    return UCC_OK;
}

static void plan_bruck_copy(ucc_task_t *task, const ucc_coll_t *coll, char *packed, uint32_t bit,
                            bool packs)
{
    bruck_step_t *step = ucc_plan_step(task, sizeof(*step), run_bruck);

    if (step != NULL) {
        *step = (bruck_step_t){step->super, coll->group, coll->src, coll->dst, packed, bit, packs};
    }
}

static void plan_bruck(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    size_t block = coll->dst.block;
    char *out = ucc_task_alloc(task, group->size / 2 * block);
    char *in = ucc_task_alloc(task, group->size / 2 * block);

    ucc_plan_copy(task, ucc_block(&coll->dst, group->rank), ucc_block(&coll->src, group->rank),
                  block);
    for (uint32_t bit = 1; bit < group->size; bit *= 2) {
        uint32_t rest = group->size % (2 * bit);
        size_t length = (group->size / (2 * bit) * bit + (rest > bit ? rest - bit : 0)) * block;

        ucc_plan_recv(task, group, ucc_group_before(group, group->rank, bit), in, length);
        plan_bruck_copy(task, coll, out, bit, true);
        ucc_plan_send(task, group, ucc_group_after(group, group->rank, bit), out, length);
        ucc_plan_wait(task);
        plan_bruck_copy(task, coll, in, bit, false);
    }
}

static ucc_fit_t fit_bruck(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->group->size >= BRUCK_MIN_RANKS &&
                           coll->dst.block <= BRUCK_MAX_BLOCK);
}

const ucc_alg_t ucc_alltoall_bruck = {"bruck", fit_bruck, plan_bruck};
