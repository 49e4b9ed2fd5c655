/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ranks of a node as nested domains: sockets, NUMA nodes, last-level caches, single ranks.
 *
 * Ranks are sorted by their places, so a domain is a range of seats in that order. No domain has
 * more than UCC_LEVELS_RADIX children: where the hardware has more, made-up domains lie between.
 * All ranks derive the same domains from the same places, and each keeps those that it lies in.
 */
#ifndef UCC_COLL_SHM_LEVELS_H
#define UCC_COLL_SHM_LEVELS_H

#include <ucc/core/team.h>

#include <ucs/sys/math.h>
#include <ucs/sys/place.h>
#include <ucs/sys/profile.h>

BEGIN_C_DECLS

enum {
    UCC_LEVELS_RADIX = 8,     /* about as many lines as a core can fetch in the time of one */
    UCC_LEVELS_MAX_DEPTH = 28 /* for four kinds of domain, and 2^20 ranks */
};

typedef struct {
    uint32_t begin;
    uint32_t end;
} ucc_domain_t;

typedef struct {
    uint32_t count;         /* of children; at least 2 */
    const uint32_t *bounds; /* their first seats, and then the domain's end */
} ucc_level_t;

typedef struct {
    ucs_place_t place;
    uint32_t rank;
} ucc_seat_t;

typedef struct {
    uint32_t depth;                           /* of this rank's own seat; ranks may differ in it */
    uint32_t seat;                            /* this rank's */
    uint32_t sharers;                         /* ranks with this one's place, itself included */
    bool is_flat;                             /* all ranks are children of the top domain */
    ucc_level_t levels[UCC_LEVELS_MAX_DEPTH]; /* from the top down */
    uint32_t *seat_of;                        /* by rank */
    ucc_seat_t seats[];
} ucc_levels_t;

/* Room for the ranks of the team's node, for free(). May be NULL. */
ucc_levels_t *ucc_levels_alloc(const ucc_team_t *team);

/* With `flat`, there is one level however many ranks there are. */
void ucc_levels_build(ucc_levels_t *levels, ucc_team_t *team, bool flat);

/* The cache that this rank can count on while all ranks fill theirs. */
static inline size_t ucc_levels_cache_share(const ucc_levels_t *levels)
{
    return ucs_max(ucs_profile()->cache_size / levels->sharers, ucs_profile()->l2_size);
}

static inline ucc_domain_t ucc_level_child(const ucc_level_t *level, uint32_t index)
{
    ucc_domain_t child = {level->bounds[index], level->bounds[index + 1]};
    return child;
}

/* The domain that this rank lies in at a depth, from 0 to levels->depth. */
static inline ucc_domain_t ucc_levels_domain(const ucc_levels_t *levels, uint32_t depth)
{
    ucc_domain_t domain = {levels->seat, levels->seat + 1};

    if (depth < levels->depth) {
        domain.begin = levels->levels[depth].bounds[0];
        domain.end = levels->levels[depth].bounds[levels->levels[depth].count];
    }
    return domain;
}

END_C_DECLS

#endif
