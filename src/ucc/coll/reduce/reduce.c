/* SPDX-License-Identifier: BSD-3-Clause */

/* Reduce. */
#include <ucc/coll/base/topology.h>
#include <ucc/coll/gather/gather.h>
#include <ucc/coll/reduce/reduce.h>
#include <ucc/coll/reduce_scatter/reduce_scatter.h>

#define REDUCE_SRG_BLOCK (128 * UCS_KIB)

/* ---- Up a k-nomial tree ---- */

static void plan_knomial(ucc_task_t *task, const ucc_coll_t *coll)
{
    uint32_t radix = ucc_radix(task, coll->size);
    const char *own = coll->src.base;
    ucc_tree_t tree;

    ucc_tree_init(&tree, coll, radix);
    if (tree.count != 0) {
        char *result = tree.is_root ? coll->dst.base : ucc_task_alloc(task, coll->size);
        char *scratch = ucc_task_alloc(task, ucs_min(tree.count, radix - 1) * coll->size);

        /* Children with subtrees of equal size finish together, so receive from them together. */
        for (uint32_t first = 0; first < tree.count; first += radix - 1) {
            size_t count = ucs_min(radix - 1, tree.count - first);
            for (size_t i = 0; i < count; i++) {
                ucc_plan_recv(task, coll->group, tree.children[first + i].rank,
                              scratch + i * coll->size, coll->size);
            }
            ucc_plan_wait(task);
            for (size_t i = 0; i < count; i++) {
                ucc_plan_reduce(task, coll->reducer, result, own, scratch + i * coll->size,
                                coll->size);
                own = result;
            }
        }
    }
    if (!tree.is_root) {
        ucc_plan_send(task, coll->group, tree.parent, own, coll->size);
        ucc_plan_wait(task);
    }
}

const ucc_alg_t ucc_reduce_knomial = {"knomial", NULL, plan_knomial};

/* ---- Reduce-scatter round a ring, and gather ---- */

static void plan_srg(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    ucc_buffer_t src =
        ucc_buffer_split(coll->src.base, coll->size, coll->reducer->element, group->size);
    ucc_coll_t gather = {.kind = UCC_COLL_GATHERV, .root = coll->root, .group = group, .dst = src};

    gather.dst.base = coll->dst.base;
    gather.src = group->rank == coll->root
                     ? ucc_block_whole(&gather.dst, group->rank)
                     : ucc_buffer_scratch(task, ucc_block_length(&src, group->rank));
    ucc_plan_ring_reduce_scatter(task, coll, &src, gather.src.base);
    ucc_gather_linear.plan(task, &gather);
}

static ucc_fit_t fit_srg(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->group->size > 2 &&
                           coll->size / coll->group->size >= REDUCE_SRG_BLOCK);
}

const ucc_alg_t ucc_reduce_srg = {"srg", fit_srg, plan_srg};

/* ---- Two levels ---- */

static void plan_two_level(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_team_t *team = task->team;
    const ucc_member_t *root = &team->members[coll->root];
    bool leads = team->node.rank == 0;
    ucc_coll_t node = ucc_coll_on(coll, &team->node, 0);
    ucc_coll_t leaders = ucc_coll_on(coll, &team->leaders, root->node);

    if (leads && team->all.rank != coll->root) {
        leaders.dst = ucc_buffer_scratch(task, coll->size);
    }

    /* A root that does not lead its node gets the other nodes' data as a part of its leader's. */
    if (root->node == team->members[team->all.rank].node && root->node_rank != 0) {
        if (leads) {
            ucc_plan_coll(task, &leaders);
            node.src = leaders.dst;
        }
        node.root = root->node_rank;
        ucc_plan_coll(task, &node);
        return;
    }

    node.dst = leaders.dst;
    ucc_plan_coll(task, &node);
    if (leads) {
        leaders.src = leaders.dst;
        ucc_plan_coll(task, &leaders);
    }
}

const ucc_alg_t ucc_reduce_two_level = {"two_level", ucc_fit_two_level, plan_two_level};
