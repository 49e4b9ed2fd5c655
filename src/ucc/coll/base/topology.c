/* SPDX-License-Identifier: BSD-3-Clause */

/* Trees and levels. */
#include <ucc/coll/base/topology.h>

/* A rank's parent is found by clearing the lowest non-zero digit of its distance from the root. */
void ucc_tree_init(ucc_tree_t *tree, const ucc_coll_t *coll, uint32_t radix)
{
    const ucc_group_t *group = coll->group;
    uint32_t place = ucc_group_before(group, group->rank, coll->root);
    uint32_t behind = group->size - place;
    uint32_t weight = 1;

    tree->count = 0;
    for (; weight < group->size && place % (weight * radix) == 0; weight *= radix) {
        for (uint32_t distance = weight; distance < ucs_min(weight * radix, behind);
             distance += weight) {
            tree->children[tree->count++] =
                (ucc_branch_t){ucc_group_after(group, group->rank, distance), distance,
                               (uint32_t)ucs_min(weight, behind - distance)};
        }
    }
    tree->is_root = place == 0;
    tree->size = (uint32_t)ucs_min(weight, behind);
    tree->parent = ucc_group_before(group, group->rank, place % (weight * radix));
}

ucc_fit_t ucc_fit_two_level(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return coll->group == &task->team->all && ucc_team_has_levels(task->team) ? UCC_FIT_BEST
                                                                              : UCC_FIT_NONE;
}
