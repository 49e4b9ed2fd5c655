/* SPDX-License-Identifier: BSD-3-Clause */

/* Broadcast. */
#include <ucc/coll/base/topology.h>
#include <ucc/coll/bcast/bcast.h>

#define BCAST_SAG_BLOCK (128 * UCS_KIB)

/* ---- Down a k-nomial tree ---- */

static void plan_knomial(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_tree_t tree;

    ucc_tree_init(&tree, coll, ucc_radix(task, coll->size));
    if (!tree.is_root) {
        ucc_plan_recv(task, coll->group, tree.parent, coll->dst.base, coll->size);
        ucc_plan_wait(task);
    }
    for (uint32_t i = tree.count; i-- > 0;) {
        ucc_plan_send(task, coll->group, tree.children[i].rank, coll->dst.base, coll->size);
    }
    ucc_plan_wait(task);
}

const ucc_alg_t ucc_bcast_knomial = {"knomial", NULL, plan_knomial};

/* ---- Scatter down a tree, and allgather round a ring. Block 0 is the root's. ---- */

static ucc_buffer_t run_of_blocks(const ucc_buffer_t *blocks, uint32_t first, uint32_t count)
{
    return ucc_buffer_whole(ucc_block(blocks, first), ucc_block_offset(blocks, first + count) -
                                                          ucc_block_offset(blocks, first));
}

static void plan_sag(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    ucc_buffer_t blocks = ucc_buffer_split(coll->dst.base, coll->size, 1, group->size);
    uint32_t place = ucc_group_before(group, group->rank, coll->root);
    ucc_tree_t tree;

    ucc_tree_init(&tree, coll, 2);
    if (!tree.is_root) {
        ucc_buffer_t run = run_of_blocks(&blocks, place, tree.size);
        ucc_plan_recv(task, group, tree.parent, run.base, run.length);
        ucc_plan_wait(task);
    }
    for (uint32_t i = tree.count; i-- > 0;) {
        const ucc_branch_t *child = &tree.children[i];
        ucc_buffer_t run = run_of_blocks(&blocks, place + child->distance, child->size);
        ucc_plan_send(task, group, child->rank, run.base, run.length);
    }
    ucc_plan_wait(task);

    /* A rank is not sent the blocks of its own subtree again, so the root's buffer is only read. */
    uint32_t next = ucc_group_after(group, group->rank, 1);
    uint32_t next_place = ucc_group_after(group, place, 1);
    uint32_t next_size = next_place != 0 ? next_place & -next_place : group->size;
    for (uint32_t step = 0, out = place; step < group->size - 1; step++) {
        uint32_t in = ucc_group_before(group, out, 1);
        if (in - place >= tree.size) {
            ucc_plan_recv(task, group, ucc_group_before(group, group->rank, 1),
                          ucc_block(&blocks, in), ucc_block_length(&blocks, in));
        }
        if (out - next_place >= next_size) {
            ucc_plan_send(task, group, next, ucc_block(&blocks, out),
                          ucc_block_length(&blocks, out));
        }
        ucc_plan_wait(task);
        out = in;
    }
}

static ucc_fit_t fit_sag(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->group->size > 2 &&
                           coll->size / coll->group->size >= BCAST_SAG_BLOCK);
}

const ucc_alg_t ucc_bcast_sag = {"sag_knomial", fit_sag, plan_sag};

/* ---- Two levels ---- */

static void plan_two_level(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_team_t *team = task->team;
    const ucc_member_t *root = &team->members[coll->root];
    bool roots_node = root->node == team->members[team->all.rank].node;

    /* A root that leads its node serves the network first. Any other has to reach its leader. */
    bool node_first = roots_node && root->node_rank != 0;
    if (node_first) {
        ucc_plan_bcast(task, &team->node, root->node_rank, coll->dst.base, coll->size);
    }
    if (team->node.rank == 0) {
        ucc_plan_bcast(task, &team->leaders, root->node, coll->dst.base, coll->size);
    }
    if (!node_first) {
        ucc_plan_bcast(task, &team->node, 0, coll->dst.base, coll->size);
    }
}

const ucc_alg_t ucc_bcast_two_level = {"two_level", ucc_fit_two_level, plan_two_level};
