/* SPDX-License-Identifier: BSD-3-Clause */

/* Running a collective by levels (tree.h). */
#include <ucc/coll/shm/transfer.h>
#include <ucc/coll/shm/tree.h>

#include <ucs/sys/copy.h>

static void expect_owners(const tree_t *tree, ucc_domain_t domain, range_t range)
{
    for (uint32_t unit = range.begin; unit < range.end;) {
        owner_t owner = owner_of(tree, domain, unit);
        rounds_expect_reader(&tree->rounds, owner.rank);
        unit = owner.end;
    }
}

/* Notes who reads the result of a stage, so that flow control looks at no other rank. */
static void expect_readers(const tree_t *tree, const stage_t *stage)
{
    if (stage->depth == 0 && (tree->rounds.flow & FLOW_TO_ROOT)) {
        rounds_expect_reader(&tree->rounds, tree->rounds.root);
    } else if (holds_result(stage) || stage->depth == tree->second) {
        const ucc_level_t *level = &tree->levels->levels[holds_result(stage) ? stage->depth : 0];
        for (uint32_t i = 0; i < level->count; i++) {
            expect_owners(tree, ucc_level_child(level, i), stage->range);
        }
    } else {
        expect_owners(tree, ucc_levels_domain(tree->levels, stage->depth - 1), stage->range);
    }
}

/* ---- Images ---- */

static uint64_t round_of(const tree_t *tree, size_t piece, bool of_result)
{
    return tree->rounds.start + piece * (1 + tree->second) + (of_result ? tree->second : 0);
}

/* The bytes of some units, from the start of their piece. The last piece may be short. */
static ucc_span_t span_of(const tree_t *tree, size_t piece, uint32_t begin, uint32_t end)
{
    size_t length = ucs_min(tree->piece, tree->size - piece * tree->piece);
    size_t offset = ucs_min(begin * tree->unit, length);

    return (ucc_span_t){offset, ucs_min(end * tree->unit, length) - offset};
}

static char *image_of(const tree_t *tree, uint32_t rank, uint64_t round)
{
    ucc_header_t *header = rounds_header(tree->rounds.segment, rank, round);

    return tree->in_header != STAMP_IN_SLOT ? rounds_inline(header, tree->in_header)
                                            : rounds_slot(tree->rounds.segment, header);
}

static char *own_image(const tree_t *tree, const stage_t *stage)
{
    return image_of(tree, tree->rounds.group->rank,
                    round_of(tree, stage->done, holds_result(stage)));
}

/* A rank's image, or NULL if it has yet to end that stage. */
static const char *find_image(tree_t *tree, uint32_t rank, uint64_t round, unsigned stage)
{
    ucc_rounds_t *rounds = &tree->rounds;

    return rank == rounds->group->rank ||
                   rounds_is_stamped(rounds, rank, rounds_header(rounds->segment, rank, round),
                                     round, stage, tree->in_header)
               ? image_of(tree, rank, round)
               : NULL;
}

static bool open_images(tree_t *tree, size_t piece)
{
    ucc_rounds_t *rounds = &tree->rounds;
    uint64_t first = round_of(tree, piece, false);
    uint64_t last = round_of(tree, piece, true);
    size_t length = ucs_align_up(tree->piece, UCS_CACHE_LINE);
    bool in_slot = tree->in_header == STAMP_IN_SLOT;
    char *slot =
        in_slot ? rounds_open_slot(rounds, last, (1 + tree->second) * length, false) : NULL;

    if (in_slot ? slot == NULL : !rounds_have_header(rounds, last)) {
        return false;
    }
    for (uint64_t round = first; round <= last; round++) {
        ucc_header_t *header = rounds_own_header(rounds, round);
        header->signature = rounds->signature;
        if (in_slot) {
            header->slot = (size_t)(slot - rounds->segment->base) + (round - first) * length;
        }
    }
    return true;
}

/* ---- The stages. Those that return false are blocked, or have failed the task. ---- */

static void load_units(tree_t *tree, const stage_t *stage, uint32_t begin, uint32_t end)
{
    ucc_span_t span = span_of(tree, stage->done, begin, end);
    const char *data = UCS_PTR_BYTE_OFFSET(tree->src, stage->done * tree->piece + span.offset);
    char *image = own_image(tree, stage) + span.offset;

    /* rounds_fill() may stream, which pays only if some readers can be far away. */
    if (tree->levels->is_flat || stage->depth == 0) {
        rounds_fill(&tree->rounds, image, data, span.length);
    } else {
        ucs_copy(image, data, span.length);
    }
}

static void stage_load(tree_t *tree, const stage_t *stage)
{
    if (tree->block != 0) {
        ucs_copy(own_image(tree, stage) + tree->levels->seat * tree->block, tree->src, tree->block);
        return;
    }

    /* The slice that only this rank reads stays in its source. */
    range_t kept = stage->depth > tree->second ? range_at(tree, stage->depth - 1) : (range_t){0, 0};
    load_units(tree, stage, 0, kept.begin);
    load_units(tree, stage, kept.end, tree->units);
}

/* Finds the children's images for the stage's next unit. Returns how far they hold, or 0. */
static uint32_t find_children(tree_t *tree, const stage_t *stage)
{
    const ucc_level_t *level = &tree->levels->levels[stage->depth];
    const char **sources = tree->rounds.segment->sources;
    uint64_t round = round_of(tree, stage->done, false);
    size_t offset = span_of(tree, stage->done, stage->next, stage->next).offset;
    uint32_t end = stage->range.end;

    for (uint32_t i = 0; i < level->count; i++) {
        owner_t owner = owner_of(tree, ucc_level_child(level, i), stage->next);
        const char *image = find_image(tree, owner.rank, round, TREE_TOP_STAGE - stage->depth - 1);
        if (image == NULL) {
            return 0;
        }
        if (owner.rank == tree->rounds.group->rank && stage->depth + 1 == tree->levels->depth &&
            tree->rounds.reducer != NULL) {
            image = tree->src + stage->done * tree->piece;
        }
        sources[i] = image + offset + level->bounds[i] * tree->block;
        __builtin_prefetch(sources[i]);
        end = ucs_min(end, owner.end);
    }
    return end;
}

static bool stage_combine(ucc_task_t *task, tree_t *tree, stage_t *stage)
{
    const ucc_level_t *level = &tree->levels->levels[stage->depth];
    const char **sources = tree->rounds.segment->sources;
    char *image = own_image(tree, stage);

    for (uint32_t end; stage->next < stage->range.end; stage->next = end) {
        if ((end = find_children(tree, stage)) == 0) {
            return false;
        }

        ucc_span_t span = span_of(tree, stage->done, stage->next, end);
        if (tree->rounds.reducer != NULL && span.length != 0) {
            ucc_task_fail(task, ucc_reduce_many(tree->rounds.reducer, image + span.offset, sources,
                                                level->count, span.length));
        }
        for (uint32_t i = 0; tree->block != 0 && i < level->count; i++) {
            char *blocks = image + level->bounds[i] * tree->block;
            if (blocks != sources[i]) {
                ucs_copy(blocks, sources[i],
                         (level->bounds[i + 1] - level->bounds[i]) * tree->block);
            }
        }
    }
    return task->error == UCC_OK;
}

/*
 * Who has the result for the stage's next unit: its owner in the parent domain, or this rank if an
 * earlier stage has produced it. Others may be reading that by now, so it is not written again.
 */
static owner_t source_of(const tree_t *tree, const stage_t *stage)
{
    owner_t owner = owner_of(tree, ucc_levels_domain(tree->levels, stage->depth - 1), stage->next);

    for (const stage_t *earlier = tree->stages; earlier < stage; earlier++) {
        if (holds_result(earlier) && stage->next < earlier->range.end) {
            if (stage->next >= earlier->range.begin) {
                return (owner_t){tree->rounds.group->rank, earlier->range.end};
            }
            owner.end = ucs_min(owner.end, earlier->range.begin);
        }
    }
    return owner;
}

static void deliver(const tree_t *tree, size_t piece, const char *image, ucc_span_t span)
{
    size_t base = piece * tree->piece;
    size_t begin = ucs_max(base + span.offset, tree->wanted.offset);
    size_t end =
        ucs_min(base + span.offset + span.length, tree->wanted.offset + tree->wanted.length);

    if (tree->block != 0) {
        for (uint32_t seat = 0; seat < tree->rounds.group->size; seat++) {
            ucs_copy(tree->dst + tree->levels->seats[seat].rank * tree->block,
                     image + seat * tree->block, tree->block);
        }
    } else if (begin < end) {
        rounds_deliver(tree->dst + (begin - tree->wanted.offset), image + (begin - base),
                       end - begin, tree->streams);
    }
}

static bool stage_copy_result(tree_t *tree, stage_t *stage)
{
    uint64_t round = round_of(tree, stage->done, true);

    while (stage->next < stage->range.end) {
        owner_t owner = source_of(tree, stage);
        const char *image = find_image(tree, owner.rank, round, TREE_TOP_STAGE + stage->depth - 1);
        if (image == NULL) {
            return false;
        }

        uint32_t end = ucs_min(owner.end, stage->range.end);
        ucc_span_t span = span_of(tree, stage->done, stage->next, end);
        if (stage->kind == STAGE_DELIVER) {
            deliver(tree, stage->done, image, span);
        } else if (owner.rank != tree->rounds.group->rank) {
            ucs_copy(own_image(tree, stage) + span.offset, image + span.offset, span.length);
        }
        stage->next = end;
    }
    return true;
}

/* Takes a stage through its next piece. */
static bool stage_advance(ucc_task_t *task, tree_t *tree, stage_t *stage)
{
    if (stage->kind != STAGE_DELIVER && tree->opened == stage->done) {
        if (!open_images(tree, stage->done)) {
            return false;
        }
        tree->opened++;
    }

    if (stage->kind == STAGE_LOAD) {
        stage_load(tree, stage);
    } else if (!(stage->kind == STAGE_COMBINE ? stage_combine(task, tree, stage)
                                              : stage_copy_result(tree, stage))) {
        return false;
    }

    if (stage->kind != STAGE_DELIVER) {
        uint64_t round = round_of(tree, stage->done, holds_result(stage));
        rounds_stamp(&tree->rounds, rounds_own_header(&tree->rounds, round), round,
                     holds_result(stage) ? TREE_TOP_STAGE + stage->depth
                                         : TREE_TOP_STAGE - stage->depth,
                     tree->in_header);
    }
    stage->next = stage->range.begin;
    stage->done++;
    return true;
}

/* Gives each stage one piece, if it can go on. */
static bool tree_advance(ucc_task_t *task, ucc_rounds_t *rounds)
{
    tree_t *tree = ucs_container_of(rounds, tree_t, rounds);
    const stage_t *last = &tree->stages[tree->stage_count - 1];
    size_t available = tree->count;
    size_t before = last->done;
    bool moved = false;

    for (stage_t *stage = tree->stages; stage <= last && task->error == UCC_OK; stage++) {
        moved |= stage->done < available && stage_advance(task, tree, stage);
        available = stage->done;
    }
    if (last->done != before) {
        rounds_consume(rounds, round_of(tree, last->done, false));
    }
    return moved && task->error == UCC_OK;
}

static void tree_begin(ucc_rounds_t *rounds)
{
    tree_t *tree = ucs_container_of(rounds, tree_t, rounds);

    tree->opened = 0;
    rounds_expect_reader(rounds, rounds->group->rank);
    for (stage_t *stage = tree->stages; stage < tree->stages + tree->stage_count; stage++) {
        stage->next = stage->range.begin;
        stage->done = 0;
        if (stage->kind != STAGE_DELIVER) {
            expect_readers(tree, stage);
        }
    }
}

ucc_status_t ucc_shm_run_tree(ucc_task_t *task, ucc_step_t *super)
{
    tree_t *tree = ucs_container_of(super, tree_t, rounds.super);

    return ucc_rounds_run(task, &tree->rounds, tree->count * (1 + tree->second), tree->piece,
                          tree_begin, tree_advance);
}
