/* SPDX-License-Identifier: BSD-3-Clause */

/* Gather and scatter, which are each other's reverse, and their forms with counts. */
#include <ucc/coll/base/topology.h>
#include <ucc/coll/gather/gather.h>

enum {
    TREE_MIN_RANKS = 8,
    TREE_MAX_BLOCK = 4096
};

/* Moves data between this rank and one that is nearer to the root, or further from it. */
static void plan_transfer(ucc_task_t *task, const ucc_coll_t *coll, bool sends, uint32_t rank,
                          char *data, size_t length)
{
    if (length == 0 && !coll->checks_empty) {
        return;
    }
    if (sends) {
        ucc_plan_send(task, coll->group, rank, data, length);
    } else {
        ucc_plan_recv(task, coll->group, rank, data, length);
    }
}

static void plan_move(ucc_task_t *task, bool forwards, char *from, char *to, size_t length)
{
    ucc_plan_copy(task, forwards ? to : from, forwards ? from : to, length);
}

/* ---- Linear: the root exchanges a message with every other rank ---- */

static void plan_linear(ucc_task_t *task, const ucc_coll_t *coll, bool gathers)
{
    const ucc_group_t *group = coll->group;
    const ucc_buffer_t *own = gathers ? &coll->src : &coll->dst;
    const ucc_buffer_t *blocks = gathers ? &coll->dst : &coll->src;

    if (group->rank != coll->root) {
        plan_transfer(task, coll, gathers, coll->root, own->base, own->length);
        ucc_plan_wait(task);
        return;
    }

    for (uint32_t distance = 1; distance < group->size; distance++) {
        uint32_t rank = ucc_group_after(group, group->rank, distance);
        plan_transfer(task, coll, !gathers, rank, ucc_block(blocks, rank),
                      ucc_block_length(blocks, rank));
        if (distance % UCC_PEER_WINDOW == 0) {
            ucc_plan_wait(task);
        }
    }
    plan_move(task, gathers, own->base, ucc_block(blocks, group->rank), own->length);
    ucc_plan_wait(task);
}

static void plan_gather_linear(ucc_task_t *task, const ucc_coll_t *coll)
{
    plan_linear(task, coll, true);
}

static void plan_scatter_linear(ucc_task_t *task, const ucc_coll_t *coll)
{
    plan_linear(task, coll, false);
}

const ucc_alg_t ucc_gather_linear = {"linear", NULL, plan_gather_linear};
const ucc_alg_t ucc_scatter_linear = {"linear", NULL, plan_scatter_linear};

/* ---- K-nomial: a rank holds the blocks of its subtree, its own first ---- */

typedef struct {
    ucc_tree_t tree;
    size_t block;
    char *held;
} subtree_t;

static void subtree_init(subtree_t *subtree, ucc_task_t *task, const ucc_coll_t *coll,
                         const ucc_buffer_t *own)
{
    subtree->block = own->length;
    ucc_tree_init(&subtree->tree, coll, ucc_radix(task, own->length));
    subtree->held = subtree->tree.count == 0
                        ? own->base
                        : ucc_task_alloc(task, subtree->tree.size * own->length);
}

static void plan_children(ucc_task_t *task, const ucc_coll_t *coll, const subtree_t *subtree,
                          bool gathers)
{
    for (uint32_t i = subtree->tree.count; i-- > 0;) {
        const ucc_branch_t *child = &subtree->tree.children[i];
        plan_transfer(task, coll, !gathers, child->rank,
                      subtree->held + child->distance * subtree->block,
                      child->size * subtree->block);
    }
}

/* The root's parent is the caller's buffer, in which the blocks start with that of rank 0. */
static void plan_parent(ucc_task_t *task, const ucc_coll_t *coll, const subtree_t *subtree,
                        bool gathers)
{
    size_t length = subtree->tree.size * subtree->block;
    size_t before = coll->root * subtree->block;
    char *blocks = gathers ? coll->dst.base : coll->src.base;

    if (subtree->tree.is_root) {
        plan_move(task, gathers, subtree->held, blocks + before, length - before);
        plan_move(task, gathers, subtree->held + length - before, blocks, before);
    } else {
        plan_transfer(task, coll, gathers, subtree->tree.parent, subtree->held, length);
        ucc_plan_wait(task);
    }
}

static void plan_gather_knomial(ucc_task_t *task, const ucc_coll_t *coll)
{
    subtree_t subtree;

    subtree_init(&subtree, task, coll, &coll->src);
    plan_children(task, coll, &subtree, true);
    ucc_plan_copy(task, subtree.held, coll->src.base, subtree.block);
    ucc_plan_wait(task);
    plan_parent(task, coll, &subtree, true);
}

static void plan_scatter_knomial(ucc_task_t *task, const ucc_coll_t *coll)
{
    subtree_t subtree;

    subtree_init(&subtree, task, coll, &coll->dst);
    plan_parent(task, coll, &subtree, false);
    plan_children(task, coll, &subtree, false);
    if (coll->dst.base != ucc_block(&coll->src, coll->root)) {
        ucc_plan_copy(task, coll->dst.base, subtree.held, subtree.block);
    }
    ucc_plan_wait(task);
}

static ucc_fit_t fit_knomial(const ucc_task_t *task, const ucc_coll_t *coll)
{
    uint32_t ranks = coll->group->size;

    return ucc_fit_best_if(ranks >= TREE_MIN_RANKS && coll->size / ranks <= TREE_MAX_BLOCK);
}

const ucc_alg_t ucc_gather_knomial = {"knomial", fit_knomial, plan_gather_knomial};
const ucc_alg_t ucc_scatter_knomial = {"knomial", fit_knomial, plan_scatter_knomial};
