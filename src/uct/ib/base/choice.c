/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Ports are graded first by what all processes see alike. The best one, the anchor, decides the
 * kind of network and the plane that everyone has to be on. Distance and turns then order each
 * grade.
 */
#include <uct/ib/base/choice.h>

#include <uct/ib/base/node.h>

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

/* The lower the better. A port with only a link-local address is the last resort. */
static int choice_grade(const uct_ib_candidate_t *candidate)
{
    const uct_ib_address_t *address = &candidate->address;

    return !uct_ib_address_is_routable(address) << 16 | (UINT8_MAX - address->speed) << 8 |
           address->is_default << 4 | address->network;
}

static int choice_compare_for_all(const void *first, const void *second)
{
    const uct_ib_candidate_t *a = first;
    const uct_ib_candidate_t *b = second;
    int order = choice_grade(a) - choice_grade(b);

    return order != 0 ? order : (int)a->ordinal - (int)b->ordinal;
}

static bool choice_are_equals(const uct_ib_candidate_t *a, const uct_ib_candidate_t *b)
{
    return choice_grade(a) == choice_grade(b) && a->distance == b->distance;
}

static int choice_compare_for_us(const void *first, const void *second)
{
    const uct_ib_candidate_t *a = first;
    const uct_ib_candidate_t *b = second;

    return choice_grade(a) == choice_grade(b) && a->distance != b->distance
               ? (int)a->distance - (int)b->distance
               : choice_compare_for_all(a, b);
}

static void choice_move(uct_ib_candidate_t *list, unsigned from, unsigned to)
{
    uct_ib_candidate_t moved = list[from];

    memmove(&list[to + 1], &list[to], (from - to) * sizeof(*list));
    list[to] = moved;
}

static void choice_rotate(uct_ib_candidate_t *list, unsigned count, unsigned first)
{
    for (unsigned i = first; i < count; i++) {
        choice_move(list, i, i - first);
    }
}

/* Each run of `limit` turns shares one group of ports, and each turn begins at another of those. */
static void choice_take_turns(uct_ib_candidate_t *list, unsigned count, unsigned limit,
                              unsigned turn)
{
    for (unsigned start = 0, size; start < count; start += size) {
        for (size = 1;
             start + size < count && choice_are_equals(&list[start], &list[start + size]);) {
            size++;
        }

        unsigned group = ucs_min(size, limit);
        choice_rotate(&list[start], size, turn / group * group % size);
        choice_rotate(&list[start], group, turn % group);
    }
}

static bool choice_share_plane(const uct_ib_address_t *a, const uct_ib_address_t *b)
{
    return uct_ib_address_closeness(a, b) >= UCT_IB_ROUTED;
}

/* Separate fabrics may all have the default prefix, or each have a route to everywhere. */
static bool choice_may_only_look_alike(const uct_ib_address_t *a, const uct_ib_address_t *b)
{
    static const uint8_t default_prefix[8] = {0xfe, 0x80};

    if (!choice_share_plane(a, b)) {
        return false;
    }
    if (a->network == UCT_IB_NETWORK_IB) {
        return memcmp(a->gid, default_prefix, sizeof(default_prefix)) == 0;
    }
    return !uct_ib_address_is_routable(a) ||
           (uct_ib_address_closeness(a, b) == UCT_IB_ROUTED && a->plane == 0 && b->plane == 0);
}

/* Whether a process that takes other equals than its peers do is sure to be on their planes. */
static bool choice_may_spread(const uct_ib_candidate_t *list, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        for (unsigned j = 0; j < i; j++) {
            if (choice_are_equals(&list[i], &list[j]) &&
                choice_may_only_look_alike(&list[i].address, &list[j].address)) {
                return false;
            }
        }
    }
    return true;
}

/* Lists the planes of the best grade, the anchor's first. If over `limit` exist, only that one. */
static unsigned choice_list_planes(const uct_ib_candidate_t *list, unsigned count, unsigned limit,
                                   uct_ib_address_t *planes)
{
    unsigned found = 0;

    for (unsigned i = 0; i < count && choice_grade(&list[i]) == choice_grade(list); i++) {
        unsigned known = 0;
        while (known < found && !choice_share_plane(&planes[known], &list[i].address)) {
            known++;
        }
        if (known == limit) {
            return 1;
        }
        if (known == found) {
            planes[found++] = list[i].address;
        }
    }
    return found;
}

static unsigned choice_keep_anchors_kind(uct_ib_candidate_t *list, unsigned count)
{
    unsigned kept = 1;

    for (unsigned i = 1; i < count; i++) {
        if (list[i].address.network == list->address.network &&
            uct_ib_address_is_routable(&list[i].address) ==
                uct_ib_address_is_routable(&list->address)) {
            choice_move(list, i, kept++);
        }
    }
    return kept;
}

unsigned uct_ib_choose_ports(uct_ib_candidate_t *candidates, unsigned count, unsigned limit,
                             unsigned turn)
{
    uct_ib_address_t planes[UCT_IB_MAX_RAILS];
    unsigned chosen = 0;

    limit = ucs_min(limit, UCT_IB_MAX_RAILS);
    if (count == 0 || limit == 0) {
        return 0;
    }

    qsort(candidates, count, sizeof(*candidates), choice_compare_for_all);
    count = choice_keep_anchors_kind(candidates, count);
    unsigned missing = choice_list_planes(candidates, count, limit, planes);
    qsort(candidates, count, sizeof(*candidates), choice_compare_for_us);
    bool spreads = choice_may_spread(candidates, count);
    choice_take_turns(candidates, count, limit, spreads ? turn : 0);

    /* Beside its GPU, a process leaves the other adapters to those beside theirs. */
    const uct_ib_candidate_t best = candidates[0];
    bool has_gpu = best.distance < UCT_IB_BEYOND_SWITCH;
    missing = has_gpu ? 1 : missing;
    for (unsigned i = 0; i < count && chosen < limit; i++) {
        unsigned plane = 0;
        while (plane < missing && !choice_share_plane(&planes[plane], &candidates[i].address)) {
            plane++;
        }
        if (plane < missing) {
            planes[plane] = planes[--missing];
        } else if (chosen + missing >= limit ||
                   (has_gpu && !choice_are_equals(&candidates[i], &best))) {
            continue;
        }
        choice_move(candidates, i, chosen++);
    }
    /* Processes that all take the same ports can still begin at different ones. */
    choice_take_turns(candidates, chosen, limit, spreads ? 0 : turn);
    return chosen;
}
