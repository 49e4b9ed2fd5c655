/* SPDX-License-Identifier: BSD-3-Clause */

/* K-nomial trees and the two levels of a team, for the algorithms that pass messages. */
#ifndef UCC_COLL_BASE_TOPOLOGY_H
#define UCC_COLL_BASE_TOPOLOGY_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

enum {
    /* The most peers that a rank has transfers with at one time. */
    UCC_PEER_WINDOW = 32,
    /* Enough for the largest radix and the largest team. */
    UCC_TREE_MAX_CHILDREN = (UCC_MAX_RADIX - 1) * 5
};

/*
 * A subtree of a k-nomial tree. Its ranks are consecutive from its root, modulo the group's size.
 */
typedef struct {
    uint32_t rank;
    uint32_t distance; /* from the rank whose tree this is a part of */
    uint32_t size;
} ucc_branch_t;

typedef struct {
    bool is_root;
    uint32_t parent;
    uint32_t size; /* of this rank's subtree */
    uint32_t count;
    ucc_branch_t children[UCC_TREE_MAX_CHILDREN]; /* the smallest first */
} ucc_tree_t;

/* A high radix saves steps, but is faster only for short messages. */
static inline uint32_t ucc_radix(const ucc_task_t *task, size_t length)
{
    return length <= 4 * UCS_KIB ? task->context->settings->radix : 2;
}

/* This rank's place in the tree of the collective's group and root. */
void ucc_tree_init(ucc_tree_t *tree, const ucc_coll_t *coll, uint32_t radix);

/* The fit of every two-level algorithm. */
ucc_fit_t ucc_fit_two_level(const ucc_task_t *task, const ucc_coll_t *coll);

/* The same collective, on another group. */
static inline ucc_coll_t ucc_coll_on(const ucc_coll_t *coll, const ucc_group_t *group,
                                     uint32_t root)
{
    ucc_coll_t part = *coll;

    part.group = group;
    part.root = root;
    return part;
}

END_C_DECLS

#endif
