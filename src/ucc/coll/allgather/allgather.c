/* SPDX-License-Identifier: BSD-3-Clause */

/* Allgather and allgatherv. */
#include <ucc/coll/allgather/allgather.h>
#include <ucc/coll/base/topology.h>

#define BRUCK_MAX_BLOCK (16 * UCS_KIB)

/* ---- Ring: each rank passes on the block that it received last ---- */

void ucc_plan_ring_allgather(ucc_task_t *task, const ucc_group_t *group, const ucc_buffer_t *blocks)
{
    uint32_t out = group->rank;

    for (uint32_t step = 1; step < group->size; step++) {
        uint32_t in = ucc_group_before(group, out, 1);
        ucc_plan_recv(task, group, ucc_group_before(group, group->rank, 1), ucc_block(blocks, in),
                      ucc_block_length(blocks, in));
        ucc_plan_send(task, group, ucc_group_after(group, group->rank, 1), ucc_block(blocks, out),
                      ucc_block_length(blocks, out));
        ucc_plan_wait(task);
        out = in;
    }
}

static void plan_ring(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_plan_copy(task, ucc_block(&coll->dst, coll->group->rank), coll->src.base, coll->src.length);
    ucc_plan_ring_allgather(task, coll->group, &coll->dst);
}

const ucc_alg_t ucc_allgather_ring = {"ring", NULL, plan_ring};

/* ---- Bruck: a rank doubles what it has, of its own block and those after it, in each step ---- */

/* The bytes in `count` blocks, from the one of `rank` on. */
static size_t run_length(const ucc_coll_t *coll, uint32_t rank, uint32_t count)
{
    size_t length = 0;

    for (uint32_t i = 0; i < count; i++) {
        length += ucc_block_length(&coll->dst, ucc_group_after(coll->group, rank, i));
    }
    return length;
}

static void plan_bruck(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    char *rotated = ucc_task_alloc(task, coll->size);
    size_t held = coll->src.length;

    ucc_plan_copy(task, rotated, coll->src.base, held);
    for (uint32_t distance = 1; distance < group->size; distance *= 2) {
        uint32_t count = (uint32_t)ucs_min(distance, group->size - distance);
        uint32_t source = ucc_group_after(group, group->rank, distance);
        size_t length = run_length(coll, source, count);

        ucc_plan_recv(task, group, source, rotated + held, length);
        ucc_plan_send(task, group, ucc_group_before(group, group->rank, distance), rotated,
                      run_length(coll, group->rank, count));
        ucc_plan_wait(task);
        held += length;
    }

    if (coll->dst.spans == NULL) {
        size_t before = ucc_block_offset(&coll->dst, group->rank);
        ucc_plan_copy(task, coll->dst.base + before, rotated, held - before);
        ucc_plan_copy(task, coll->dst.base, rotated + held - before, before);
        return;
    }
    for (uint32_t i = 0; i < group->size; i++) {
        ucc_buffer_t block = ucc_block_whole(&coll->dst, ucc_group_after(group, group->rank, i));
        ucc_plan_copy(task, block.base, rotated, block.length);
        rotated += block.length;
    }
}

static ucc_fit_t fit_bruck(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return ucc_fit_best_if(coll->group->size > 3 &&
                           coll->size <= BRUCK_MAX_BLOCK * coll->group->size);
}

const ucc_alg_t ucc_allgather_bruck = {"bruck", fit_bruck, plan_bruck};

/* ---- Two levels: blocks are laid out node by node, and the leaders exchange whole nodes ---- */

/* Fills the spans of the nodes and of the ranks. Tells whether `dst` has that layout already. */
static bool lay_out_by_node(const ucc_team_t *team, const ucc_buffer_t *dst, ucc_span_t *nodes,
                            ucc_span_t *ranks)
{
    bool same = true;

    for (uint32_t node = 0; node < team->leaders.size; node++) {
        nodes[node] = (ucc_span_t){0, 0};
    }
    for (uint32_t rank = 0; rank < team->all.size; rank++) {
        ucc_span_t *node = &nodes[team->members[rank].node];
        ranks[rank] = (ucc_span_t){node->length, ucc_block_length(dst, rank)};
        node->length += ranks[rank].length;
    }
    for (uint32_t node = 1; node < team->leaders.size; node++) {
        nodes[node].offset = nodes[node - 1].offset + nodes[node - 1].length;
    }
    for (uint32_t rank = 0; rank < team->all.size; rank++) {
        ranks[rank].offset += nodes[team->members[rank].node].offset;
        same &= ranks[rank].offset == ucc_block_offset(dst, rank) || ranks[rank].length == 0;
    }
    return same;
}

static ucc_buffer_t buffer_of_spans(char *base, size_t length, const ucc_span_t *spans,
                                    uint32_t count)
{
    ucc_buffer_t buffer = {base, length, 0, spans};

    for (uint32_t i = 0; i < count; i++) {
        buffer.block = ucs_max(buffer.block, spans[i].length);
    }
    return buffer;
}

static void plan_two_level(ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_team_t *team = task->team;
    ucc_span_t *nodes = ucc_task_alloc(
        task, (team->leaders.size + team->all.size + team->node.size) * sizeof(*nodes));
    if (nodes == NULL) {
        return;
    }

    ucc_span_t *ranks = nodes + team->leaders.size;
    ucc_span_t *local = ranks + team->all.size;
    bool direct = lay_out_by_node(team, &coll->dst, nodes, ranks);
    char *all = direct ? coll->dst.base : ucc_task_alloc(task, coll->size);
    for (uint32_t i = 0; i < team->node.size; i++) {
        local[i] = ranks[team->node.ranks[i]];
    }

    ucc_coll_t part = {.kind = UCC_COLL_GATHERV,
                       .group = &team->node,
                       .src = coll->src,
                       .dst = buffer_of_spans(all, coll->size, local, team->node.size)};
    ucc_plan_coll(task, &part);
    if (team->node.rank == 0) {
        part = (ucc_coll_t){.kind = UCC_COLL_ALLGATHERV,
                            .group = &team->leaders,
                            .size = coll->size,
                            .dst = buffer_of_spans(all, coll->size, nodes, team->leaders.size)};
        part.src = ucc_block_whole(&part.dst, team->leaders.rank);
        ucc_plan_coll(task, &part);
    }
    ucc_plan_bcast(task, &team->node, 0, all, coll->size);
    for (uint32_t rank = 0; rank < team->all.size && !direct; rank++) {
        ucc_plan_copy(task, ucc_block(&coll->dst, rank), all + ranks[rank].offset,
                      ranks[rank].length);
    }
}

const ucc_alg_t ucc_allgather_two_level = {"two_level", ucc_fit_two_level, plan_two_level};
