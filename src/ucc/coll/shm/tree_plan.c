/* SPDX-License-Identifier: BSD-3-Clause */

/* Planning the pieces and the stages of a collective by levels (tree.h). */
#include <ucc/coll/shm/tree.h>

enum {
    /* Bounds the headers that one rank reads, however uneven the domains are. */
    TREE_MAX_SLICES = 64
};

static void tree_cut(tree_t *tree, size_t least_slice)
{
    const ucc_reducer_t *reducer = tree->rounds.reducer;
    size_t element = reducer != NULL ? reducer->element : 1;

    tree->unit = ucs_div_round_up(UCS_CACHE_LINE, element) * element;

    size_t units = ucs_max(ucs_div_round_up(tree->size, tree->unit), 1);
    tree->count = ucs_div_round_up(units, tree->rounds.segment->usual_slot / tree->unit);
    tree->units = (uint32_t)ucs_div_round_up(units, tree->count);
    tree->piece = ucs_min(tree->units * tree->unit, tree->size);
    tree->slices = (uint32_t)ucs_min(ucs_max(tree->piece / least_slice, 1),
                                     ucs_min(tree->units, TREE_MAX_SLICES));
    tree->second = tree->slices == 1 && !(tree->rounds.flow & (FLOW_FROM_ROOT | FLOW_TO_ROOT));
    tree->in_header = tree->size <= UCC_SEGMENT_INLINE ? tree->size : STAMP_IN_SLOT;
}

static void add_stage(tree_t *tree, stage_kind_t kind, uint32_t depth)
{
    range_t range = kind == STAGE_DELIVER ? (range_t){0, tree->units} : range_at(tree, depth);

    if (range.begin != range.end) {
        tree->stages[tree->stage_count++] = (stage_t){.kind = kind, .depth = depth, .range = range};
    }
}

static void add_stages(tree_t *tree)
{
    uint32_t own_depth = tree->levels->depth;
    uint8_t flow = tree->rounds.flow;

    tree->stage_count = 0;
    add_stage(tree, STAGE_LOAD, flow & FLOW_FROM_ROOT ? 0 : own_depth);
    for (uint32_t depth = own_depth; !(flow & FLOW_FROM_ROOT) && depth-- > 0;) {
        add_stage(tree, STAGE_COMBINE, depth);
    }
    for (uint32_t depth = 1; !(flow & FLOW_TO_ROOT) && depth < own_depth; depth++) {
        add_stage(tree, STAGE_FETCH, depth);
    }
    if (tree->rounds.reads) {
        add_stage(tree, STAGE_DELIVER, flow & FLOW_TO_ROOT ? 1 : own_depth);
    }
}

void ucc_shm_plan_tree(ucc_task_t *task, const ucc_coll_t *coll, uint8_t flow, size_t least_slice)
{
    const ucc_levels_t *levels = coll->group->segment->levels;
    tree_t *tree = ucc_plan_step(task, sizeof(*tree) + (2 * levels->depth + 1) * sizeof(stage_t),
                                 ucc_shm_run_tree);
    if (tree == NULL) {
        return;
    }

    task->uses_segment = true;
    rounds_init(&tree->rounds, coll, flow & ~FLOW_PERSONAL);
    tree->levels = levels;
    tree->src = coll->src.base;
    tree->dst = coll->dst.base;
    tree->size = coll->size;
    tree->block = coll->kind == UCC_COLL_ALLGATHER || coll->kind == UCC_COLL_GATHER
                      ? coll->size / coll->group->size
                      : 0;
    tree->wanted = flow & FLOW_PERSONAL
                       ? (ucc_span_t){coll->group->rank * coll->src.block, coll->src.block}
                       : (ucc_span_t){0, coll->size};
    tree->root_seat = levels->seat_of[coll->root];
    tree->streams = rounds_result_streams(coll, flow);
    tree_cut(tree, least_slice);
    add_stages(tree);
}
