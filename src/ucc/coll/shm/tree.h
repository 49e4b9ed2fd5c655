/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Collectives that go by levels (levels.h): up through the domains, down through them, or both.
 *
 * The data moves in pieces, and a rank's slot is an image of one piece. In each domain the piece
 * is cut into slices, each with one owner among the domain's ranks. Short data is one slice, which
 * makes this a tree of leaders, with the root as the leader of the domains that it lies in. Long
 * data has a slice for every rank. A rank goes through these stages, for the slices that it owns:
 *
 *   load      it copies its source into its image
 *   combine   from the bottom up, it reduces or gathers what the owners in the children hold
 *   fetch     from the top down, it copies the result from the owners in the parent domain
 *   deliver   it copies the result from the owners in its innermost domain to its destination
 *
 * After each stage it raises its stamp. So every byte enters and leaves a domain once, and the
 * other ranks of the domain read it from memory that is near them.
 *
 * All stages work in place in the image. That is safe because the new value of a byte depends on
 * the work of the one rank that had to read the old value. With one slice, the leaders at the top
 * all combine for themselves instead, which saves a wait but needs a second image and round.
 *
 * Children are reduced from left to right, so the result depends only on the ranks' places, the
 * size and the root.
 */
#ifndef UCC_COLL_SHM_TREE_H
#define UCC_COLL_SHM_TREE_H

#include <ucc/coll/shm/rounds.h>

enum {
    /* A stamp's stage is this less the depth on the way up, and this plus it on the way down. */
    TREE_TOP_STAGE = STAMP_STAGES / 2
};

_Static_assert((int)UCC_LEVELS_MAX_DEPTH < (int)TREE_TOP_STAGE, "a stamp has too few stages");

/* Of the units of a piece. */
typedef struct {
    uint32_t begin;
    uint32_t end;
} range_t;

typedef struct {
    uint32_t rank;
    uint32_t end; /* of its slice */
} owner_t;

typedef enum {
    STAGE_LOAD,
    STAGE_COMBINE,
    STAGE_FETCH,
    STAGE_DELIVER
} stage_kind_t;

typedef struct {
    stage_kind_t kind;
    uint32_t depth; /* of the domain whose data this rank holds afterwards */
    range_t range;
    uint32_t next; /* the first unit that is left, in the piece under way */
    size_t done;   /* pieces */
} stage_t;

typedef struct {
    ucc_rounds_t rounds;
    const ucc_levels_t *levels;
    const char *src;
    char *dst;
    size_t size;
    size_t block;      /* of a gather; else 0 */
    ucc_span_t wanted; /* the part of the data that goes to `dst` */
    size_t piece;
    size_t count;    /* of pieces */
    size_t unit;     /* whole elements, and at least a cache line */
    uint32_t units;  /* in a piece */
    uint32_t slices; /* in a domain that has as many ranks */
    uint32_t root_seat;
    uint32_t second;  /* 1 if the way down has its own image and round, else 0 */
    size_t in_header; /* the inline length, or STAMP_IN_SLOT */
    bool streams;
    size_t opened; /* pieces that have an image */
    uint32_t stage_count;
    stage_t stages[];
} tree_t;

ucc_status_t ucc_shm_run_tree(ucc_task_t *task, ucc_step_t *super);

/* ---- Who owns what ---- */

static inline bool holds_root(const tree_t *tree, ucc_domain_t domain)
{
    return tree->root_seat >= domain.begin && tree->root_seat < domain.end;
}

static inline uint32_t slices_in(const tree_t *tree, ucc_domain_t domain)
{
    return (tree->rounds.flow & FLOW_FROM_ROOT) && holds_root(tree, domain)
               ? 1
               : ucs_min(tree->slices, domain.end - domain.begin);
}

/* The owners are spread evenly over the domain, from this seat on and round its end. */
static inline uint32_t leader_of(const tree_t *tree, ucc_domain_t domain)
{
    return holds_root(tree, domain) ? tree->root_seat : domain.begin;
}

static inline owner_t owner_of(const tree_t *tree, ucc_domain_t domain, uint32_t unit)
{
    uint32_t size = domain.end - domain.begin;
    uint32_t slices = slices_in(tree, domain);
    uint32_t seat = leader_of(tree, domain);
    uint32_t end = tree->units;

    if (slices > 1) {
        uint32_t slice = ((unit + 1) * slices - 1) / tree->units;
        seat += slice * size / slices;
        seat -= seat >= domain.end ? size : 0;
        end = (slice + 1) * tree->units / slices;
    }
    return (owner_t){tree->levels->seats[seat].rank, end};
}

/* This rank's slice in its domain at that depth. It may be empty. */
static inline range_t range_at(const tree_t *tree, uint32_t depth)
{
    ucc_domain_t domain = ucc_levels_domain(tree->levels, depth == 0 ? tree->second : depth);
    uint32_t size = domain.end - domain.begin;
    uint32_t slices = slices_in(tree, domain);
    uint32_t distance = (tree->levels->seat + size - leader_of(tree, domain)) % size;
    uint32_t slice = (distance * slices + size - 1) / size;

    return slice * size / slices == distance
               ? (range_t){slice * tree->units / slices, (slice + 1) * tree->units / slices}
               : (range_t){0, 0};
}

static inline bool holds_result(const stage_t *stage)
{
    return stage->kind == STAGE_FETCH || stage->depth == 0;
}

#endif
